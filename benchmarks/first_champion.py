"""How often a first version passes the wrong-photo control, when it looks at the photo and when it does not.

The sound model is a real system's paragraphs for photos drawn from the Stanford test set. The blind one is that
system's paragraphs for other photos.
"""

import numpy as np
from harness import data_folder

from paracap.core.files import read_json
from paracap.evaluation.gate import run_control

TRIALS = 100


def main() -> None:
    folder = data_folder() / "scored-predictions"
    written = read_json(folder / "xe_test.json")["imgToEval"]
    texts = {str(row["image_id"]): row["caption"] for row in read_json(folder / "references_test.json")["annotations"]}
    draw = np.random.default_rng(0)
    for photos in (4, 10, 20, 50, 100):
        passed = {"sound": 0, "blind": 0}
        for _ in range(TRIALS):
            own, others = draw.choice(list(written), (2, photos), replace=False)
            for model, about in (("sound", own), ("blind", others)):
                paragraphs = [written[photo]["caption"] for photo in about]
                passed[model] += run_control(paragraphs, [[texts[photo]] for photo in own]).is_passed
        print(
            f"On {photos} photos, of {TRIALS} draws, {passed['sound']} sound and {passed['blind']} blind models pass."
        )


if __name__ == "__main__":
    main()
