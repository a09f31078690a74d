"""`python -m storyqa.pipeline`, the form that torchrun starts."""

from storyqa.pipeline.cli import main

if __name__ == "__main__":
    main()
