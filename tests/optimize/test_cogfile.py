import pytest

from codecot.errors import InputError
from codecot.optimize.cogfile import Cog, read_cog, write_cog
from codecot.recipe import STRATEGIES

COG = Cog(STRATEGIES["guarded"], "openai/some-model", {"optimizer": "codecot", "train": {"passed": 3, "tasks": 4}})


@pytest.fixture
def path(tmp_path):
    write_cog(tmp_path / "best.cog", COG)
    return tmp_path / "best.cog"


def refusal(path):
    with pytest.raises(InputError) as error:
        read_cog(path)
    assert str(path) in str(error.value)
    return str(error.value)


def test_a_written_cog_reads_back(path):
    assert read_cog(path) == read_cog(str(path)) == COG


def test_a_name_cannot_add_a_fact(path):
    cog = Cog(COG.recipe, 'odd\ncodecot: {"steps": 9}', {"dataset": "données\u2028.jsonl"})
    write_cog(path, cog)
    assert read_cog(path) == cog


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_it_reads_what_an_editor_saved(path, encoding, newline):
    path.write_text(path.read_text(encoding="utf-8") + "Tuned by Zoë\n", encoding=encoding, newline=newline)
    assert read_cog(path) == COG


def test_a_file_cut_at_any_byte_is_refused(path):
    whole = path.read_bytes().rstrip()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "newer codecot (format 3). Upgrade"),
        ('"version": 2', '"version": "two"', "version cannot be 'two'"),
        ('"openai/some-model"', "7", "model cannot be 7"),
        ('"steps": 2', '"steps": -2', "steps cannot be -2"),
        ('"steps": 2', '"steps": true', "steps cannot be True"),
        ('"steps": 2', '"steps": 2, "depth": 1', "'depth' is not a knob"),
        ('"steps": 2', '"steps": 2, "shots": 0', "line 10 gives shots a second, different value"),
        ('{"steps": 2}', "__import__('os')", "line 10 does not hold a JSON object"),
        ('codecot: {"steps": 2}', "", "does not give steps"),
    ],
)
def test_damage_is_named(path, old, new, cause):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b"PK\x03\x04\x00\x00", "is binary"),
        (b"x" * 20_000_000, "larger than the limit"),
        (b"Trial - light_opt_layer_3\n  Applied Option: ZeroShotCoT\n", "another workflow"),
    ],
    ids=["empty", "binary", "huge", "foreign"],
)
def test_other_files_are_refused(path, content, cause):
    path.write_bytes(content)
    assert cause in refusal(path)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "none.cog")
    assert "Is a directory" in refusal(tmp_path)
