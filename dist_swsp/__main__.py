from dist_swsp.cli import main

main()
