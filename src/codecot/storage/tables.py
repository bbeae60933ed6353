from codecot.storage.reading import read_table as read_table  # FORWARD
