"""Large files and several files, which are changed by edits. The model is scripted."""

import sys

import pytest
from support.projects import in_empty_project, save, text_of  # noqa: F401
from support.rewriting import is_planning, plan_of, step
from support.scripted import block

from codecot.usercode.checks import Rules
from codecot.usercode.context import Excerpt, Project
from codecot.usercode.edits import Refused
from codecot.usercode.engine import Request
from codecot.usercode.plans import show_concerned
from codecot.usercode.project import UserModule

LARGE = "\n\nimport os\n" + "".join(
    f'\n\ndef scale_{n}(x):\n    """Scales x."""\n    return x * {n}\n' for n in range(800)
)
SMALL = "class A:\n    def f(self):\n        return 1\n\n    def g(self):\n        return 1\n"


def apply_edits(reply, files, shown):
    modules = {name: UserModule.read(save(name, text)) for name, text in files.items()}

    def pick(excerpt):
        excerpt.lines = {module: set(shown.get(name, ())) for name, module in modules.items()}

    texts = Request(Project(list(modules.values())), {}, Rules("Rename g."), pick).apply(reply)
    return {name: module.text_in(texts) for name, module in modules.items()}


def edit(old, new, file=""):
    return f"{file}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


@pytest.fixture
def rewrite(cli, scripted):
    """The model gives `replies` in turn."""

    def run(replies, *arguments):
        model = scripted(lambda asked: replies.pop(0))
        done = cli("rewrite", *arguments, *model.flags)
        done.asked = model.asked
        return done

    return run


@pytest.mark.parametrize(
    ("reply", "shown", "old", "new"),
    [
        (
            edit("        return 1", "        return 2"),
            [4, 5],
            "g(self):\n        return 1",
            "g(self):\n        return 2",
        ),
        (block(edit("def f(self):\n    return 1", "def f(self):\n    return 2", "# m.py")), [], "1\n\n", "2\n\n"),
        (edit("g(self)", "h(self)", "**m.py**"), [], "g(self)", "h(self)"),
        ("<<<<<<< SEARCH\n=======\nX = 1\n>>>>>>> REPLACE", [], SMALL, f"{SMALL}X = 1\n"),
    ],
)
def test_an_edit_is_placed(reply, shown, old, new):
    assert apply_edits(reply, {"m.py": SMALL}, {"m.py": shown}) == {"m.py": SMALL.replace(old, new)}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (edit("        return 1", "        return 2"), "occur 2 times"),
        (edit("        return 7", "        return 2"), "are not in m.py"),
        (edit("class A:", "class B:", "other.py"), "other.py is not one of the files"),
        (edit("class A:", "class B:").removesuffix(">>>>>>> REPLACE\n"), "lacks its >>>>>>> REPLACE"),
        ("I would rather not.", "held no code"),
    ],
)
def test_an_edit_that_cannot_be_placed_says_why(reply, reason):
    with pytest.raises(Refused, match=reason):
        apply_edits(reply, {"m.py": SMALL}, {})


@pytest.mark.parametrize(
    "request_", ["In scale_700, add one.", "Fix the typo recieve.", 'Replace "x * 700".', "Change line 3508."]
)
def test_a_step_is_shown_what_it_names(request_):
    text = LARGE.replace("x * 700", "x * 700  # recieve")
    excerpt = Excerpt(Project([UserModule.read(save("m.py", text))]), {}, 20_000)
    assert show_concerned(excerpt, request_)
    shown = excerpt.text()
    assert "def scale_700(x):" in shown and "x * 700" in shown and "import os" in shown and len(shown) < 1000


def test_a_large_file_takes_edits_and_one_that_does_not_apply_is_tried_again(rewrite):
    replies = [
        plan_of(step(1, "In scale_700, add one.")),
        edit("x * 7000", "0"),
        edit("    return x * 700", "    return 1"),
    ]
    save("m.py", LARGE.replace("\n", "\r\n"))
    done = rewrite(replies, "m.py", "--goal", "Change scale_700", "--context", 8192, "--write")
    assert (done.code, text_of("m.py")) == (0, LARGE.replace("x * 700", "1").replace("\n", "\r\n"))
    assert "These SEARCH lines are not in m.py" in done.asked[2].question
    assert sum(len(asked.question) for asked in done.asked) < len(LARGE) / 4


def test_a_small_module_keeps_its_leading_blank_lines(rewrite):
    done = rewrite([plan_of(step(1, "Make X 2")), block("X = 2")], save("m.py", "\n\nX = 1\n"), "--goal", "Two")
    assert (done.code, done.out) == (0, "\n\nX = 2\n")


def test_the_planner_sees_a_failing_check(rewrite):
    check = ("--check", "echo X is $((3 + 4)); exit 1")
    done = rewrite([plan_of(step(1, "a"))], save("m.py", "X = 1\n"), "--goal", "Pass", "--plan-only", *check)
    assert is_planning(done.asked[0]) and "X is 7" in done.asked[0].question


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "flags", "code"),
    [
        ("print(1)", "print(1 / 0)", ["--check", "true"], 1),
        ("print(1 / 0)", "print(2 / 0)", [], 3),
        ("print(1 / 0)", "print([][0])", ["--check", "true"], 3),
        ("X = 1\nexit(2)", "X = 2\nexit(2)", ["--check", "true"], 0),
    ],
)
def test_a_final_run_that_fails_is_no_success(rewrite, before, after, flags, code):
    done = rewrite([plan_of(step(1, "Change it")), block(after)], save("m.py", f"{before}\n"), "--goal", "x", *flags)
    assert done.code == code


RENAME = "Rename old_name to new_name."
IN_A, IN_B = edit("def old_name():", "def new_name():", "pack/a.py"), edit("old_name", "new_name", "pack/b.py")
CHECK = ("--check", f"{sys.executable} -c 'import pack.b'")


@pytest.fixture
def package():
    save("pack/__init__.py", "")
    return save("pack/a.py", "def old_name():\n    return 1\n"), save("pack/b.py", "from .a import old_name\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "replies"), [([RENAME], [IN_A + IN_B]), ([RENAME, f"In b.py: {RENAME}"], [IN_A, IN_A, IN_B])]
)
def test_a_rename_across_two_files_passes_the_check(rewrite, package, steps, replies):
    plan = plan_of(*(step(number, action) for number, action in enumerate(steps, start=1)))
    done = rewrite([plan, *replies], *package, "--goal", RENAME, "--write", *CHECK)
    assert done.code == 0 and f"Steps: {len(steps)} applied." in done.out
    assert all("new_name" in text_of(file) and "old_name" not in text_of(file) for file in package)


def test_half_a_rename_is_not_written(rewrite, package):
    done = rewrite(
        [plan_of(step(1, RENAME)), block("def new_name():\n    return 1")], package[0], "--goal", "x", "--write"
    )
    assert done.code == 1 and "Run (import pack.b): failed" in done.out and "old_name" in text_of(package[0])


def test_a_unified_diff_serves_as_edits():
    hunk = "@@ -9,2 +9,2 @@ class A:\n     def g(self):\n-        return 1\n+        return 2\n"
    reply = f"```diff\ndiff --git a/b.py b/b.py\n--- a/b.py\n+++ b/b.py\n{hunk}\\ No newline at end of file\n```"
    assert apply_edits(reply, {"a.py": SMALL, "b.py": SMALL}, {}) == {"a.py": SMALL, "b.py": SMALL[:-2] + "2\n"}


@pytest.mark.parametrize(
    "reply", [edit("X = 1", "X = 2", "small.py"), "```diff\n@@ -1 +1 @@\n-X = 1\n+X = 2\n def f():\n     return X\n```"]
)
def test_edits_are_taken_where_the_whole_module_was_asked_for(cli, scripted, reply):
    text = "X = 1\ndef f():\n    return X\n"
    model = scripted(lambda asked: plan_of(step(1, "Set X to 2.")) if is_planning(asked) else reply)
    done = cli("rewrite", save("small.py", text), "--goal", "Set X to 2", *model.flags)
    assert (done.code, done.out) == (0, text.replace("1", "2"))


@pytest.mark.parametrize("end", ["\r", "\r\n", "\r\0\n"])
@pytest.mark.parametrize(
    "reply",
    [
        block('class A:\n    def g(self):\n        return """a\nb\nc"""\n'),
        edit("    def g(self):\n        return 1", '    def g(self):\n        return """a\nb\nc"""'),
        '```diff\n@@ @@\n     def g(self):\n-        return 1\n+        return """a\n+b\n+c"""\n```',
    ],
)
def test_a_reply_means_the_same_whatever_its_line_ends(reply, end):
    expected = {"m.py": SMALL.removesuffix("1\n") + '"""a\nb\nc"""\n'}
    assert apply_edits(reply.replace("\n", end), {"m.py": SMALL}, {"m.py": range(6)}) == expected
    assert apply_edits(reply.replace("a\n", f"a{end}"), {"m.py": SMALL}, {"m.py": range(6)}) == expected


def test_a_member_that_would_land_outside_its_class_is_refused():
    text = SMALL.replace("    def f", "\f    def f")
    with pytest.raises(Refused, match=r"The indent of `A\.h` is unclear"):
        apply_edits(block("class A:\n    def h(self):\n        return 2\n"), {"m.py": text}, {"m.py": range(6)})
