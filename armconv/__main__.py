from armconv.cli import main

main(prog_name="armconv")
