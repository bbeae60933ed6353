"""Renames and re-indents a model's code with LibCST, which keeps its comments and never touches a string."""

from collections.abc import Mapping

import libcst as cst
from libcst.metadata import Assignment, MetadataWrapper, Scope, ScopeProvider


def renamed(source: str, global_names: Mapping[str, str], local_names: Mapping[str, str]) -> str:
    """`local_names` are those of the last statement, if it is a function. Other scopes may use the same words."""
    if not global_names and not local_names:
        return source
    wrapper = MetadataWrapper(cst.parse_module(source))
    scopes = wrapper.resolve(ScopeProvider)
    new_names = _uses(scopes[wrapper.module], global_names)
    function = wrapper.module.body[-1]
    if isinstance(function, cst.FunctionDef):
        new_names |= _uses(scopes[function.body], local_names)
        return wrapper.module.visit(_Rename(new_names, function.name.value, local_names)).code
    return wrapper.module.visit(_Rename(new_names, "", {})).code


def _uses(scope: Scope | None, names: Mapping[str, str]) -> dict[cst.CSTNode, str]:
    uses: dict[cst.CSTNode, str] = {}
    for assignment in scope.assignments if scope else ():
        if isinstance(assignment, Assignment) and (new := names.get(assignment.name.partition(".")[0])):
            places = [getattr(assignment.node, "name", assignment.node)]
            for node in [*places, *(access.node for access in assignment.references)]:
                while isinstance(node, cst.Attribute):
                    node = node.value
                uses[node] = new
    return uses


class _Rename(cst.CSTTransformer):
    def __init__(self, new_names: dict[cst.CSTNode, str], function: str, parameters: Mapping[str, str]) -> None:
        self._new_names, self._function, self._parameters = new_names, function, parameters

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        return updated_node.with_changes(value=self._new_names.get(original_node, original_node.value))

    def leave_Nonlocal(self, original_node: cst.Nonlocal, updated_node: cst.Nonlocal) -> cst.Nonlocal:
        return updated_node.with_changes(names=self._declared(original_node))

    def leave_Global(self, original_node: cst.Global, updated_node: cst.Global) -> cst.Global:
        return updated_node.with_changes(names=self._declared(original_node))

    def _declared(self, declaration: cst.Global | cst.Nonlocal) -> list[cst.NameItem]:
        new = {node.value: name for node, name in self._new_names.items() if isinstance(node, cst.Name)}
        return [cst.NameItem(cst.Name(new.get(item.name.value, item.name.value))) for item in declaration.names]

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        """A recursive call may pass parameters by name."""
        called = getattr(original_node.func, "attr", original_node.func)
        if not (isinstance(called, cst.Name) and called.value == self._function):
            return updated_node
        arguments = [
            argument.with_changes(keyword=cst.Name(self._parameters[argument.keyword.value]))
            if argument.keyword and argument.keyword.value in self._parameters
            else argument
            for argument in updated_node.args
        ]
        return updated_node.with_changes(args=arguments)


def body_of(function: str) -> str:
    """At the left edge, without the docstring."""
    module = cst.parse_module(function + "\n")
    definition = cst.ensure_type(module.body[-1], cst.FunctionDef)
    block = definition.body
    lines = [cst.SimpleStatementLine(block.body)] if isinstance(block, cst.SimpleStatementSuite) else list(block.body)
    match lines[0]:
        case cst.SimpleStatementLine(body=[_, *rest]) if definition.get_docstring() is not None:
            lines[:1] = [cst.SimpleStatementLine(rest)] if rest else []
    return module.with_changes(body=lines, header=[], footer=[]).code.strip("\n")


class _NoTrailingSpace(cst.CSTTransformer):
    def leave_EmptyLine(self, original_node: cst.EmptyLine, updated_node: cst.EmptyLine) -> cst.EmptyLine:
        return updated_node if updated_node.comment else cst.EmptyLine(indent=False)

    def leave_TrailingWhitespace(
        self, original_node: cst.TrailingWhitespace, updated_node: cst.TrailingWhitespace
    ) -> cst.TrailingWhitespace:
        return updated_node if updated_node.comment else cst.TrailingWhitespace()

    def leave_Comment(self, original_node: cst.Comment, updated_node: cst.Comment) -> cst.Comment:
        return cst.Comment(updated_node.value.rstrip())


def indented(code: str, margin: str, step: str) -> str:
    """With `margin` before each statement, and one more `step` for each block that it is in."""
    module = cst.parse_module(code + "\n").visit(_NoTrailingSpace())
    if not margin:
        return module.with_changes(default_indent=step).code.strip("\n")
    statements = list(module.body)
    statements[0] = statements[0].with_changes(leading_lines=[*module.header, *statements[0].leading_lines])
    block = cst.IndentedBlock(statements, indent=margin)
    return cst.Module([], default_indent=step).code_for_node(block).strip("\n")
