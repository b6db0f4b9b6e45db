"""Tables under any program's headers: text files, workbooks, their columns and their links."""
