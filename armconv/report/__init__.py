"""Reports as files: self-contained HTML pages, and JUnit XML for CI."""
