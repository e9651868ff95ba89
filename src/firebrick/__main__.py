from firebrick.cli import main

main(prog_name="firebrick")
