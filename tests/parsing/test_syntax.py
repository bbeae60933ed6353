import ast
import gc

from codecot.parsing.syntax import parse


def test_a_library_that_parses_meanwhile_does_not_break_a_parse():
    """A garbage collection is where another thread can get in while the tree is being built."""
    source, waiting = "x = [1, 2]\n" * 2000, ["y = 1"]

    def parse_meanwhile(phase, details):
        if waiting:
            ast.parse(waiting.pop())

    gc.collect()
    gc.callbacks.append(parse_meanwhile)
    try:
        tree = parse(source)
    finally:
        gc.callbacks.remove(parse_meanwhile)
    assert len(tree.body) == 2000
