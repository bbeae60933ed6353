"""Composes the modules: self-exam, selection, filling stubs and step-wise rewriting."""
