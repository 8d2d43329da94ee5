"""The few plain sentences that a report opens with: how far its log can be trusted, and what to do next."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from corejax.app.results import CLUSTER_MODEL
from corejax.classifier.predictions import Predictions
from corejax.core.profiles import DOUBTFUL_BELOW

_WEAK_BELOW = 0.6  # F1
_WELL_LABELLED = 0.5  # of the patches. More labels then have little to add
_MOST_NAMED = 5


def _listed(names: Iterable[str]) -> str:
    """As in "a, b and c", or "a, b, c, d, e and 7 others"."""
    names = list(names)
    *first, last = (
        names if len(names) <= _MOST_NAMED + 1 else [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} others"]
    )
    return f"{', '.join(first)} and {last}" if first else last


def _percent(share: float) -> str:
    return "under 1 %" if 0 < share < 0.005 else f"{100 * share:.0f} %"


@dataclass(frozen=True)
class Trust:
    """What the sentences are drawn from."""

    metrics: dict[str, Any]
    predictions: Predictions
    is_labelled: np.ndarray  # [patches]
    holes: pd.Series | None  # each patch's; None in a survey
    from_clusters: int  # labels that only name a cluster
    disagreements: int  # places

    @property
    def _is_borrowed(self) -> bool:
        return bool(self.metrics.get("scored_on_training_run"))

    @property
    def _thing(self) -> str:
        return "images" if self.holes is None else "patches"

    def _how_often(self) -> str:
        metrics = self.metrics
        if metrics["accuracy"] is None:
            return "That is not known yet. A score takes two classes that each have labels in several separate places."
        whose = "the trained run's" if self._is_borrowed else "your"
        scored = sum(row["support"] for row in metrics["per_class"].values())
        text = (
            f"It agreed with {_percent(metrics['accuracy'])} of {scored:,} of {whose} labels. Each was held out for"
            " this: the model was kept from it, and from all labels near it."
        )
        if self._is_borrowed:
            return f"Nothing here was checked against labels, since the model is from another run. {text}"
        if self.from_clusters:
            text += f" But {self.from_clusters:,} labels only name a cluster, and agreeing with those is easy."
        return text

    def _weak_classes(self) -> str:
        metrics, weak, texts = self.metrics, [], []
        for i, (name, row) in enumerate(metrics["per_class"].items()):
            if row["f1"] is not None and row["f1"] < _WEAK_BELOW:
                matrix = np.array(metrics["confusion_matrix"])
                mixed = np.where(np.arange(len(matrix)) == i, -1, matrix[i] + matrix[:, i]).argmax()
                weak.append((row["f1"], f"{name} (F1 {row['f1']:.2f}, mixed up with {metrics['classes'][mixed]})"))
        if weak:
            texts.append(f"Do not rely on {_listed(text for _, text in sorted(weak))}.")
        elif metrics["macro_f1"] is not None:
            texts.append(f"None of those that were scored has an F1 under {_WEAK_BELOW}.")
        if metrics["macro_f1"] is not None:
            texts.append("F1 is 1 if a class is always found and never claimed falsely, and 0 if it is never found.")
        if metrics["unscored"]:
            texts.append(f"{_listed(metrics['unscored'])} could not be scored, for want of labels in separate places.")
        return " ".join(texts)

    def _new_hole(self) -> str:
        scores = [row["macro_f1"] for row in self.metrics.get("holes", {}).values()]
        if not scores:
            found = "That cannot be measured until two holes have labels. Expect much less than within this core."
        else:
            span = " to ".join(dict.fromkeys(f"{f1:.2f}" for f1 in (min(scores), max(scores))))
            found = (
                f"Holes that were predicted from the others' labels alone had a mean F1 over their classes of {span}."
            )
        return found if self._is_borrowed else f"{found} About 20 labels in a new hole help a great deal."

    def _unlabelled_holes(self) -> list[str]:
        if self.holes is None:
            return []
        has_label = pd.Series(self.is_labelled).groupby(self.holes, observed=True).any()
        return list(has_label.index[~has_label])

    def _labels(self) -> str:
        count, bare = int(self.is_labelled.sum()), self._unlabelled_holes()
        text = f"{count:,} {self._thing} have a label, which is {_percent(self.is_labelled.mean())} of all."
        if source := self.metrics.get("source_labels"):
            text += f" Behind them stand {source:,} labels of the run that this one was predicted from."
        if bare:
            return f"{text} There is none in {_listed(bare)}."
        return text if self.holes is None or self.holes.nunique() == 1 else f"{text} Every hole has some."

    def _next(self) -> str:
        how = "corejax suggest" if self.holes is None else "corejax label"
        is_doubtful = self.predictions.confidence < DOUBTFUL_BELOW
        if self._is_borrowed:
            return f"Label about 20 of the {self._thing} that {how} suggests in this folder, and classify it again."
        if bare := self._unlabelled_holes():
            return f"Label about 20 patches in {'each of ' * (len(bare) > 1)}{_listed(bare)}, with {how}."
        if self.from_clusters > self.is_labelled.sum() / 2:
            return f"Check the log against the core, and label by hand where it is wrong, with {how}."
        check = f"through the model's disagreements with your labels, under Review: {self.disagreements:,} in all"
        if self.is_labelled.mean() >= _WELL_LABELLED:
            first = f"Go {check}. " if self.disagreements else ""
            return f"{first}More labels would add little. If the pictures cannot tell two classes apart, merge them."
        then = f" Then go {check}." if self.disagreements else ""
        if self.metrics["unscored"]:
            return f"Label {_listed(self.metrics['unscored'])} in more places, with {how}.{then}"
        if (share := (is_doubtful & ~self.is_labelled).mean()) >= 0.05:
            doubted = f"The model doubts {_percent(share)} of the {self._thing}, where it has no label."
            return f"{doubted} Label some of those with {how}.{then}"
        return f"Go {check}." if self.disagreements else "Look through the results, and hand them over."

    def sentences(self) -> dict[str, str]:
        """Each answer, by its question. Clusters have none."""
        if self.metrics["model"] == CLUSTER_MODEL:
            return {}
        answers = {"How often is it right?": self._how_often(), "Which classes are weak?": self._weak_classes()}
        answers |= {} if self.holes is None else {"And on a new hole?": self._new_hole()}
        answers |= {} if self._is_borrowed else {"What is labelled?": self._labels()}
        return answers | {"What next?": self._next()}
