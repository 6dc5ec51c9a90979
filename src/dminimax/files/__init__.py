"""Reading the tables that people save, for data and for graphs alike."""
