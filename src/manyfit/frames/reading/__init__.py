"""Readers of text files, workbooks and statistical packages' files, and what their cells mean."""
