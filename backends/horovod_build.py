"""`python -m backends.horovod_build`."""

from backends.horovod.build import main

if __name__ == "__main__":
    main()
