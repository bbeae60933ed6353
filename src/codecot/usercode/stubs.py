from codecot.usercode.solve import as_stub as as_stub  # FORWARD
from codecot.usercode.solve import choose_stubs as choose_stubs  # FORWARD
from codecot.usercode.solve import find_stubs as find_stubs  # FORWARD
from codecot.usercode.solve import stub_request as stub_request  # FORWARD
