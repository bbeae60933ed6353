from codecot.storage.reading import open_text as open_text  # FORWARD
from codecot.storage.reading import read_rows as read_rows  # FORWARD
from codecot.storage.reading import read_text as read_text  # FORWARD
