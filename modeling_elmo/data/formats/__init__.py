"""The one reader of users' text, `input_file.InputFile`, and a file for each format it knows."""
