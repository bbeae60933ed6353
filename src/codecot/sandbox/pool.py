from codecot.sandbox import Sandbox as Sandbox  # FORWARD
