import gzip
import zipfile

from flowvax.papers.discovery import find_labelled_files
from flowvax.papers.kdd import select_kdd_file
from tests.factories import write_file
from tests.papers.factories import write_kdd_file

TRAINING_COUNTS = {"normal": 30, "smurf": 20}
TEST_COUNTS = {"normal": 20, "smurf": 5, "mailbomb": 5}
SAMPLED_FILE_COUNTS = {"normal": 400, "smurf": 200, "back": 3}
MAX_SAMPLE_COUNTS = {"benign": 50, "back": 10}


def sample_kdd_file(directory):
    (file,) = find_labelled_files(directory, "kdd")
    return file.sample_rows(MAX_SAMPLE_COUNTS, seed=0)


def test_kdd_files_are_identified_by_content_and_not_by_name(tmp_path):
    expected_paths = {
        ("kdd99", "training"): write_kdd_file(tmp_path, "KDDTest+.txt", TRAINING_COUNTS),
        ("kdd99", "test"): write_kdd_file(tmp_path, "a", TEST_COUNTS),
        ("nsl-kdd", "training"): write_kdd_file(
            tmp_path, "corrected", TRAINING_COUNTS, is_nsl=True
        ),
        ("nsl-kdd", "test"): write_kdd_file(tmp_path, "b", TEST_COUNTS, is_nsl=True),
    }
    write_file(tmp_path, gzip.compress((tmp_path / "b").read_bytes()), "b")
    write_file(tmp_path, "Some notes on the data\n", "README")
    files = find_labelled_files(tmp_path, "kdd")
    for (data_set_name, split), expected_path in expected_paths.items():
        assert select_kdd_file(files, data_set_name, split).name == str(expected_path)


def test_published_nsl_kdd_files_are_identified(shared):
    files = find_labelled_files(shared / "data/nsl-kdd", "kdd")
    training_file = select_kdd_file(files, "nsl-kdd", "training")
    assert training_file.name.endswith("KDDTrain+_20Percent.txt.gz")
    assert select_kdd_file(files, "nsl-kdd", "test").name.endswith("KDDTest+.txt.gz")
    assert select_kdd_file(files, "kdd99", "training") is None


def test_archive_members_are_separate_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for name, label_counts in (("one", TRAINING_COUNTS), ("two", TEST_COUNTS)):
            path = write_kdd_file(tmp_path, name, label_counts, is_nsl=True)
            archive.write(path, name)
            path.unlink()
    test_file = select_kdd_file(find_labelled_files(tmp_path, "kdd"), "nsl-kdd", "test")
    assert test_file.name.endswith("both.zip:two")
    assert test_file.read_rows().height == 30


def test_sample_has_distinct_rows_up_to_each_class_limit(tmp_path):
    write_kdd_file(tmp_path, "rows", SAMPLED_FILE_COUNTS)
    sample = sample_kdd_file(tmp_path)
    assert dict(sample["label"].value_counts().iter_rows()) == {"normal.": 50, "back.": 3}
    assert sample["_row"].n_unique() == 53


def test_sample_does_not_depend_on_the_batch_size(tmp_path, small_batches):
    write_kdd_file(tmp_path, "rows", SAMPLED_FILE_COUNTS)
    expected = sample_kdd_file(tmp_path)
    small_batches()
    assert sample_kdd_file(tmp_path).equals(expected)
