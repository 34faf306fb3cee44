"""Tables of sources, as programs, spreadsheets and people save them."""
