"""The catalogue of public data sets: publishers, terms, known issues and download URLs."""

from urllib.parse import quote

from msgspec import field

from flowvax.errors import InputError, format_name_list
from flowvax.schema.records import Record


class RemoteFile(Record, frozen=True):
    """A downloadable file. Its `urls` are interchangeable, because `sha256` is verified."""

    name: str = field(name="name")
    sha256: str = field(name="sha256")
    urls: tuple[str, ...] = field(name="addresses")


class DataSet(Record, frozen=True):
    """One entry of the catalogue.

    Attributes
    ----------
    name
        The identifier on the command line.
    page
        The URL of the publisher's page.
    papers
        The reproductions that use the data set.
    files
        Empty if the publisher has no direct URL with a known checksum.
    """

    name: str = field(name="name")
    title: str = field(name="title")
    publisher: str = field(name="publisher")
    citation: str = field(name="citation")
    terms: str = field(name="terms")
    page: str = field(name="page")
    known_issues: tuple[str, ...] = field(name="faults")
    papers: tuple[str, ...] = field(name="papers", default=())
    files: tuple[RemoteFile, ...] = field(name="files", default=())

    @property
    def download_instructions(self) -> str:
        if self.files:
            return f"Run `flowvax datasets get {self.name}`, or see {self.page}"
        return f"Download it from {self.page}"


def _build_github_url(repository: str, revision: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{revision}/{quote(path)}"


def _define_nsl_kdd_file(name: str, sha256: str) -> RemoteFile:
    mirrors = (
        ("jmnwong/NSL-KDD-Dataset", "9d544d0eb9b87d7e2f43ff65733bdb644631d12f"),
        ("defcom17/NSL_KDD", "master"),
    )
    return RemoteFile(name, sha256, tuple(_build_github_url(*mirror, name) for mirror in mirrors))


def _define_kdd99_file(name: str, sha256: str, mirror_url: str) -> RemoteFile:
    return RemoteFile(
        name, sha256, (f"https://kdd.ics.uci.edu/databases/kddcup99/{name}", mirror_url)
    )


def _define_stratosphere_file(capture: str, sha256: str) -> RemoteFile:
    url = _build_github_url(
        "stratosphereips/security-datasets-for-testing",
        "1c90a3692012ad7ee9c271241965da4e2799f957",
        f"{capture}/data/conn.log.labeled",
    )
    return RemoteFile(f"{capture}.conn.log.labeled", sha256, (url,))


_NO_LICENCE_TERMS = "No licence text is known. Cite the authors."
_CICIDS_CITATION = (
    "Sharafaldin, Lashkari and Ghorbani, Toward Generating a New Intrusion Detection Dataset and "
    "Intrusion Traffic Characterization, ICISSP 2018"
)
_STRATOSPHERE_PUBLISHER = "Stratosphere Laboratory, Czech Technical University in Prague"

DATA_SETS = (
    DataSet(
        name="nsl-kdd",
        title="NSL-KDD",
        publisher="University of New Brunswick",
        citation="Tavallaee, Bagheri, Lu and Ghorbani, A Detailed Analysis of the KDD CUP 99 Data "
        "Set, CISDA 2009",
        terms=_NO_LICENCE_TERMS,
        page="https://www.unb.ca/cic/datasets/nsl.html",
        known_issues=(
            "Its traffic was simulated in 1998.",
            "The last column, the difficulty, was made from the labels.",
            "The test file has 17 attack types that training lacks, and its normal rows have "
            "drifted.",
        ),
        papers=("aziz-2012",),
        files=(
            _define_nsl_kdd_file(
                "KDDTrain+.txt", "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95"
            ),
            _define_nsl_kdd_file(
                "KDDTrain+_20Percent.txt",
                "7ea86479faab5ca2190b7f18b4982fb058ce5bf2b46e0e1017d0d9ef90f9c16e",
            ),
            _define_nsl_kdd_file(
                "KDDTest+.txt", "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84"
            ),
            _define_nsl_kdd_file(
                "KDDTest-21.txt", "746993ac9e25868827cacf09eab450050a2a1056e1ce48a1ad39f5dc801d531d"
            ),
        ),
    ),
    DataSet(
        name="kdd99",
        title="KDD99",
        publisher="UCI KDD Archive, from MIT Lincoln Laboratory's DARPA 1998 evaluation",
        citation="KDD Cup 1999 Data, UCI KDD Archive",
        terms=_NO_LICENCE_TERMS,
        page="https://kdd.ics.uci.edu/databases/kddcup99/kddcup99.html",
        known_issues=(
            "Its traffic was simulated in 1998.",
            "71% of the 10% training file and 75% of the test file are duplicate rows.",
            "Two floods, smurf and neptune, are 79% of the 10% training file.",
        ),
        papers=("assiri-2021",),
        files=(
            _define_kdd99_file(
                "kddcup.data_10_percent.gz",
                "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561",
                "https://ndownloader.figshare.com/files/5976042",
            ),
            _define_kdd99_file(
                "corrected.gz",
                "74f0daef49b242badc09f2adbd457dea6a45b4f77177efbd11216d333651044b",
                _build_github_url(
                    "potash/brf-example",
                    "cb1486bbec7069eec30474bce4bf9478e867e9d2",
                    "data/corrected.gz",
                ),
            ),
        ),
    ),
    DataSet(
        name="unsw-nb15",
        title="UNSW-NB15",
        publisher="UNSW Canberra",
        citation="Moustafa and Slay, UNSW-NB15: A Comprehensive Data Set for Network Intrusion "
        "Detection Systems, MilCIS 2015",
        terms="Free for academic research, with a citation. Commercial use needs the authors' "
        "agreement.",
        page="https://research.unsw.edu.au/projects/unsw-nb15-dataset",
        known_issues=(
            "Mirrors swap the file names: training has 175,341 rows, and test 82,332.",
            "In the test file, `id` alone gives the label, and the three TTL columns give 81% "
            "accuracy.",
            "A third of the test file's rows are duplicates.",
        ),
        papers=("assiri-2021",),
    ),
    DataSet(
        name="cicids2017",
        title="CICIDS2017",
        publisher="Canadian Institute for Cybersecurity",
        citation=_CICIDS_CITATION,
        terms="Available to researchers, with a citation. No named licence.",
        page="https://www.unb.ca/cic/datasets/ids-2017.html",
        known_issues=(
            "Its flow meter and its labels have errors, which cicids2017-corrected mends.",
            "Rates can be infinite or missing, one column is repeated, and the dash in the web "
            "attacks' labels is broken.",
            "Attacks run on different days, so a split by time hides whole families.",
        ),
        papers=("alshahrani-2022",),
    ),
    DataSet(
        name="cicids2017-corrected",
        title="CICIDS2017, corrected",
        publisher="DistriNet, KU Leuven",
        citation="Liu, Engelen et al., Error Prevalence in NIDS Datasets: A Case Study on "
        "CIC-IDS-2017 and CSE-CIC-IDS-2018, IEEE CNS 2022; and the original's",
        terms=_NO_LICENCE_TERMS,
        page="https://intrusion-detection.distrinet-research.be/CNS2022/",
        known_issues=(
            "Rows labelled Attempted are neither benign nor working attacks, and `Attempted "
            "Category` was made from the labels.",
            "Its addresses and times give the label away.",
        ),
        papers=("alshahrani-2022",),
    ),
    DataSet(
        name="cse-cic-ids2018",
        title="CSE-CIC-IDS2018",
        publisher="Communications Security Establishment, and Canadian Institute for Cybersecurity",
        citation=_CICIDS_CITATION,
        terms="May be used and mirrored, with a citation and a link to its page.",
        page="https://registry.opendata.aws/cse-cic-ids2018",
        known_issues=(
            "It has the flow meter of CICIDS2017, and label errors too.",
            "Header lines recur inside files, and most files have no addresses.",
        ),
    ),
    DataSet(
        name="ugr16",
        title="UGR'16",
        publisher="University of Granada",
        citation="Macia-Fernandez, Camacho, Magan-Carrion, Garcia-Teodoro and Theron, UGR'16: A "
        "New Dataset for the Evaluation of Cyclostationarity-Based Network IDSs, Computers & "
        "Security 73, 2018",
        terms=_NO_LICENCE_TERMS,
        page="https://nesg.ugr.es/nesg-ugr16/",
        known_issues=(
            "Background is an internet provider's real traffic, so it may hold attacks.",
            "The label blacklist is defined by address, not by behaviour.",
            "Records are one-way, and a week has about a billion.",
        ),
        papers=("yilmaz-2019",),
    ),
    DataSet(
        name="iot-23",
        title="IoT-23",
        publisher=_STRATOSPHERE_PUBLISHER,
        citation="Garcia, Parmisano and Erquiaga, IoT-23: A Labeled Dataset with Malicious and "
        "Benign IoT Network Traffic, 2020",
        terms="A third party lists CC BY-NC-SA 4.0. Confirm that with the publisher.",
        page="https://www.stratosphereips.org/datasets-iot23",
        known_issues=(
            "The last three fields of a log are separated by spaces, not tabs.",
            "A capture is one device, so a random split tests on the device that it trained on.",
        ),
    ),
    DataSet(
        name="stratosphere",
        title="Stratosphere's labelled Zeek logs",
        publisher=_STRATOSPHERE_PUBLISHER,
        citation="Stratosphere Laboratory, Security Datasets for Testing",
        terms="The repository is under GPL-2.0. No separate terms for the data are known.",
        page="https://github.com/stratosphereips/security-datasets-for-testing",
        known_issues=(
            "Attacks are inbound to one host, so `local_orig` alone gives the label.",
            "Rows labelled Background are unknown, not benign.",
        ),
        files=(
            _define_stratosphere_file(
                "008-zeek-mixed", "d8ebdbd675c1659b4b283fcd26ad0dad8a2043ed6ca37f9806c11d99f24ba40f"
            ),
            _define_stratosphere_file(
                "010-zeek-mixed", "bb3695adceea9984948c9c784828a816f3d0e8d165f713503ec8e3facc1c4585"
            ),
        ),
    ),
    DataSet(
        name="nf-bot-iot-v2",
        title="NF-BoT-IoT-v2",
        publisher="University of Queensland",
        citation="Sarhan, Layeghy and Portmann, Towards a Standard Feature Set for Network "
        "Intrusion Detection System Datasets, 2021",
        terms=_NO_LICENCE_TERMS,
        page="https://staff.itee.uq.edu.au/marius/NIDS_datasets/",
        known_issues=("Under 1% of its rows are benign.", "It has no times."),
    ),
)


def get_data_set(name: str) -> DataSet:
    """Return the catalogue entry with this `name`, ignoring case."""
    by_name = {data_set.name: data_set for data_set in DATA_SETS}
    if name.lower() not in by_name:
        choices = format_name_list(by_name, max_count=20)
        raise InputError(f"unknown data set {name!r}; use one of {choices}")
    return by_name[name.lower()]
