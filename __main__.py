"""What Pulumi runs when this folder is used as a plugin."""

from pulumi_salt_provider.plugin import main

if __name__ == "__main__":
    main()
