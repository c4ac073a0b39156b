"""How results are presented: descriptions of tensors, rows of tables, HTML pages, JUnit XML and DOT drawings."""
