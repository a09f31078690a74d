"""The accuracies in Tables 1 and 2 of Bebensee and Zhang, on DramaQA's release of June 2020."""

_VAL = ("Overall", "Difficulty avg.")
_TEST = ("Level 1", "Level 2", "Level 3", "Level 4", *_VAL)

PUBLISHED: dict[str, dict[str, dict[str, float]]] = {
    "val": {
        name: dict(zip(_VAL, figures, strict=True))
        for name, figures in {
            "qa": (0.5630, 0.5566),
            "dmm": (0.7201, 0.6421),
            "discriminative": (0.7207, 0.6654),
            "paper": (0.7711, 0.7256),
        }.items()
    },
    "test": {
        name: dict(zip(_TEST, figures, strict=True))
        for name, figures in {
            "dot": (0.5146, 0.4766, 0.4146, 0.5038, 0.4898, 0.4774),
            "mlp": (0.3029, 0.2773, 0.2818, 0.2743, 0.2895, 0.2841),
            "dmm": (0.7569, 0.7110, 0.5603, 0.5592, 0.6924, 0.6469),
            "paper": (0.8064, 0.7843, 0.6846, 0.6870, 0.7724, 0.7406),
        }.items()
    },
}
