from npu_cli.main import main

main()
