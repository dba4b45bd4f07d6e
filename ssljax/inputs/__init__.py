"""`Data`, and its constructors from labels, arrays, texts and tables."""
