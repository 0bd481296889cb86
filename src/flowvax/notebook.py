"""Rich display of results in a notebook."""

lazy import pkgutil


class NotebookDisplayMixin:
    """Makes a notebook display a result as its HTML report."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        # The report package imports the result classes, so importing it here would be a cycle.
        report_class = pkgutil.resolve_name("flowvax.report.page:Report")
        return report_class(self).to_iframe()
