import pytest
import torch
from torch.nn import functional as F

from tritone_build.checkpoints.dsm import Checkpoint
from tritone_build.networks.dsm import Dsm
from tritone_build.recipe import __main__ as recipe
from tritone_build.recipe import corpus
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES


def test_the_recipe_learns_and_writes_a_checkpoint_that_steps_as_it_trained(
    tmp_path, monkeypatch, request
):
    request.addfinalizer(
        lambda: torch.set_flush_denormal(False)
    )  # which the recipe turns on for its process
    seen = {}

    def train(student, examples, steps, save):
        batch = examples.batch(1, 40, seed=0)
        seen["before"] = student(batch)
        real_train(student, examples, steps, save)
        seen.update(batch=batch, after=student(batch))

    real_train = recipe.train
    monkeypatch.setattr(recipe, "train", train)
    monkeypatch.setattr(corpus, "sentences", lambda: SENTENCES + PARAGRAPH.split(". "))
    monkeypatch.setattr("sys.argv", ["recipe", str(tmp_path), "--steps", "12"])
    recipe.main()
    assert seen["after"][0] < seen["before"][0] - 0.1

    # The saved weights, a step at a time through the ring cache, give training's loss on word decisions.
    model, batch, logits = (
        Dsm.load(Checkpoint.open(tmp_path / "checkpoint").folder),
        seen["batch"],
        [],
    )
    for step in range(40):
        if not step or batch["utterance"][0, step] != batch["utterance"][0, step - 1]:
            state = model.state(1)
        inputs = {
            "last_text": batch["last_text"][:, step, None],
            "last_codes": batch["last_codes"][:, step],
        }
        inputs |= {
            "text_choices": torch.zeros(1, 2),
            "text_temperature": torch.ones(1),
            "text_uniform": torch.ones(1, 1),
        }
        state = model.temporal(state | inputs)
        logits.append(state["logits"][0])
    free = batch["word"][0] >= 0
    loss = F.cross_entropy(torch.stack(logits)[free], 3 - 3 * batch["word"][0][free])
    assert loss.item() == pytest.approx(seen["after"][1].item(), abs=0.005)


@pytest.mark.skipif(
    not corpus.FORTUNES.is_dir() or not corpus.WORDNET.is_dir(),
    reason="needs wordnet-base, fortunes",
)
def test_the_test_sentences_are_not_in_the_corpus():
    def bare(text):
        return "".join(filter(str.isalpha, text.lower()))

    assert not {bare(text) for text in corpus.sentences()} & {
        *map(bare, SENTENCES + PARAGRAPH.split(". "))
    }
