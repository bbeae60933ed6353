from codecot.storage.reading import id_text as id_text  # FORWARD
