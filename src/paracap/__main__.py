from paracap.cli.app import main

main()
