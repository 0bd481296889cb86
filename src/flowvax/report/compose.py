"""Selects and orders the sections of a report on several results."""

import sys
from collections.abc import Iterable
from copy import replace
from enum import Enum
from typing import Any

from flowvax.report.blocks import Block, Notes, Section, SupportsSections
lazy from flowvax.auditing.inspection.runner import Inspection
lazy from flowvax.auditing.runner import Audit
lazy from flowvax.auditing.site.results import SiteAudit
lazy from flowvax.comparison.results import Comparison
lazy from flowvax.evaluation.results import Evaluation
lazy from flowvax.explain.explanation import Explanation
lazy from flowvax.hunting.results import Hunt
lazy from flowvax.model.model import Model
lazy from flowvax.report.sections.audit import build_audit_sections
lazy from flowvax.report.sections.comparison import build_comparison_sections
lazy from flowvax.report.sections.evaluation import build_evaluation_sections
lazy from flowvax.report.sections.explanation import build_explanation_sections
lazy from flowvax.report.sections.hunt import build_hunt_sections
lazy from flowvax.report.sections.inspection import build_inspection_sections
lazy from flowvax.report.sections.model import build_held_out_sections, build_model_sections
lazy from flowvax.report.sections.site_audit import build_site_audit_sections
lazy from flowvax.report.sections.synthesis import build_generator_sections
lazy from flowvax.report.sections.verdict import build_verdict_section
lazy from flowvax.synth.generator import Generator


class _ResultType(Enum):
    """Each value is a report's default title. The first member that a report contains sets it."""

    HUNT = "Hunt"
    COMPARISON = "Comparison"
    AUDIT = "Audit"
    SITE_AUDIT = "Site audit"
    EXPLANATION = "Explanation"
    EVALUATION = "Evaluation"
    MODEL = "Trained model"
    GENERATOR = "Synthetic rows"
    INSPECTION = "Data"
    OTHER = "Report"


def compose_report(results: Iterable[object]) -> tuple[str, list[Section]]:
    """Return a default title, and the verdict followed by each result's sections.

    The verdict summarizes the first result of each type. None in `results` is skipped.
    """
    first_by_type: dict[_ResultType, Any] = {}
    sections: list[Section] = []
    model_section_index = 0
    for result in results:
        if result is None:
            continue
        result_type, result_sections = _dispatch_result(result)
        if result_type is _ResultType.MODEL and result_type not in first_by_type:
            model_section_index = len(sections)
        first_by_type.setdefault(result_type, result)
        sections += result_sections

    model = first_by_type.get(_ResultType.MODEL)
    evaluation = first_by_type.get(_ResultType.EVALUATION)
    audit = first_by_type.get(_ResultType.AUDIT)
    if model and not (evaluation or audit):
        sections[model_section_index:model_section_index] = build_held_out_sections(model)
    if model or evaluation or audit:
        inspection = first_by_type.get(_ResultType.INSPECTION)
        verdict = build_verdict_section(
            model=model, evaluation=evaluation, audit=audit, inspection=inspection
        )
        sections.insert(0, verdict)

    main_type = next((each for each in _ResultType if each in first_by_type), _ResultType.OTHER)
    return main_type.value, _deduplicate_notes(sections)


def _dispatch_result(result: object) -> tuple[_ResultType, list[Section]]:
    """Return the type of `result` and its sections."""
    # Trying a case imports its class, so the cases are in order of import cost.
    match result:
        case Section():
            return _ResultType.OTHER, [result]
        case SupportsSections():
            return _ResultType.OTHER, result.sections()
        case Evaluation():
            return _ResultType.EVALUATION, build_evaluation_sections(result)
        case Inspection():
            return _ResultType.INSPECTION, build_inspection_sections(result)
        case Hunt():
            return _ResultType.HUNT, build_hunt_sections(result)
        case Model():
            return _ResultType.MODEL, build_model_sections(result)
        case Comparison():
            return _ResultType.COMPARISON, build_comparison_sections(result)
        case SiteAudit():
            return _ResultType.SITE_AUDIT, build_site_audit_sections(result)
        case Audit():
            return _ResultType.AUDIT, build_audit_sections(result)
        # Generator needs JAX and Explanation needs scikit-learn, and neither may load the other's.
        # A Generator cannot exist until its module has been imported.
        case _ if "flowvax.synth.generator" in sys.modules and isinstance(result, Generator):
            return _ResultType.GENERATOR, build_generator_sections(result)
        case Explanation():
            return _ResultType.EXPLANATION, build_explanation_sections(result)
    raise TypeError(f"results must be flowvax results or sections, got {type(result).__name__}")


def _deduplicate_notes(sections: list[Section]) -> list[Section]:
    """Keep the first occurrence of each note. Results from the same input repeat their notes."""
    seen_notes: set[str] = set()

    def drop_seen_notes(block: Block) -> Block:
        if not isinstance(block, Notes):
            return block
        new_notes = [note for note in block.items if note not in seen_notes]
        seen_notes.update(new_notes)
        return Notes(new_notes)

    return [
        replace(section, blocks=[drop_seen_notes(block) for block in section.blocks])
        for section in sections
    ]
