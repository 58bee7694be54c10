from potflow.cli import main

main(prog_name="potflow")
