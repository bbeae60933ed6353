"""Makes a task that is stated in words into a prompt, which is Python source."""


def as_docstring(text: str) -> str:
    """Shows `text` unescaped wherever Python allows, since the model reads the source."""
    for quote in ('"""', "'''"):
        if quote not in text:
            prefix = "r" if "\\" in text else ""
            return f"{prefix}{quote}\n{text}\n{quote}\n"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"""\n{escaped}\n"""\n'
