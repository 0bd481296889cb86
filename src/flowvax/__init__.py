"""Train network intrusion detectors on flow records, and run them.

Each name loads on first use, so that `--help` and scoring do not pay for the imports of training.
"""

lazy from flowvax._version import __version__ as __version__
lazy from flowvax.adversarial.attacker import Attacker
lazy from flowvax.auditing.inspection.runner import inspect
lazy from flowvax.auditing.runner import audit
lazy from flowvax.comparison.run import compare
lazy from flowvax.datasets.simulator import simulate
lazy from flowvax.detectors.forest.compiled import CompiledForest
lazy from flowvax.detectors.forest.estimator import GeneticForestClassifier
lazy from flowvax.detectors.immune.distance import minkowski
lazy from flowvax.detectors.immune.estimator import ImmuneDetector
lazy from flowvax.detectors.selection.forward import ForwardSelector
lazy from flowvax.detectors.selection.naive_bayes_tree import NaiveBayesTree
lazy from flowvax.errors import InputError
lazy from flowvax.explain.explanation import explain_model
lazy from flowvax.explain.lattice import ConceptLattice
lazy from flowvax.hunting.run import hunt
lazy from flowvax.incidents.alert import Alert
lazy from flowvax.model.model import Model, load
lazy from flowvax.papers.run import reproduce
lazy from flowvax.pipeline.cluster.connection import Cluster
lazy from flowvax.pipeline.flows import Flows
lazy from flowvax.pipeline.passes import export
lazy from flowvax.pipeline.reading import read
lazy from flowvax.pipeline.validation import is_valid, list_violations
lazy from flowvax.report.page import Report, write_report
lazy from flowvax.schema.profile import Column, Profile
lazy from flowvax.sensor.detection import detect
lazy from flowvax.sources.capture import Limits, Meter
lazy from flowvax.sources.rules import Rules
lazy from flowvax.storage.records import IncidentFilter
lazy from flowvax.storage.store import StateStore
lazy from flowvax.synth.generator import Generator
lazy from flowvax.synth.sampler import GANSampler
lazy from flowvax.training.calibration import calibrate
lazy from flowvax.training.feedback import Feedback
lazy from flowvax.training.run import train
lazy from flowvax.training.splitters import GroupedKFold, TemporalSplit, UnseenFamilySplit

__all__ = [
    "Alert",
    "Attacker",
    "Cluster",
    "Column",
    "CompiledForest",
    "ConceptLattice",
    "Feedback",
    "Flows",
    "ForwardSelector",
    "GANSampler",
    "Generator",
    "GeneticForestClassifier",
    "GroupedKFold",
    "ImmuneDetector",
    "IncidentFilter",
    "InputError",
    "Limits",
    "Meter",
    "Model",
    "NaiveBayesTree",
    "Profile",
    "Report",
    "Rules",
    "StateStore",
    "TemporalSplit",
    "UnseenFamilySplit",
    "audit",
    "calibrate",
    "compare",
    "detect",
    "explain_model",
    "export",
    "hunt",
    "inspect",
    "is_valid",
    "list_violations",
    "load",
    "minkowski",
    "read",
    "reproduce",
    "simulate",
    "train",
    "write_report",
]
