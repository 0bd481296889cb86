"""The hyperparameters that the genetic search chooses, and the record of the search."""

from msgspec import field

from flowvax.schema.records import Record


class Genome(Record, frozen=True):
    """A forest's tree count, minimum rows to split a node, and maximum depth (None: unlimited)."""

    trees: int = field(name="trees")
    min_split: int = field(name="min_split")
    depth: int | None = field(name="depth", default=None)


class Trial(Record, frozen=True):
    """The evaluation of one genome, which first appeared in `generation`.

    `cost` is the mean number of splits that a row passes, summed over the trees.
    """

    generation: int = field(name="generation")
    genome: Genome = field(name="genome")
    fitness: float = field(name="fitness")
    cost: float = field(name="cost")


class GenerationSummary(Record, frozen=True):
    """The fitness and cost of the population after one generation."""

    generation: int = field(name="generation")
    best_fitness: float = field(name="best_fitness")
    mean_fitness: float = field(name="mean_fitness")
    lowest_cost: float = field(name="lowest_cost")


class SearchRecord(Record, frozen=True):
    """The best trial, a summary of each generation, and every trial."""

    best: Trial = field(name="best")
    history: tuple[GenerationSummary, ...] = field(name="history")
    trials: tuple[Trial, ...] = field(name="trials")
