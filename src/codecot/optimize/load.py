from codecot.optimize.cogfile import load, save, spec_of, warn_if_other_model  # FORWARD

__all__ = ["load", "save", "spec_of", "warn_if_other_model"]  # FORWARD
