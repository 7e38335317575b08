from matchstage.cli.main import main

main()
