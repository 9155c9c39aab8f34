"""The recipe that makes the built-in voice, for a few steps on a few sentences."""

import pytest
import torch
from torch.nn import functional as F

from tritone_backend.families.dsm.word_machine import NEW_WORD, PAD
from tritone_build.checkpoints.dsm import DsmCheckpoint
from tritone_build.networks.dsm import Dsm
from tritone_build.recipe import __main__ as recipe
from tritone_build.recipe import corpus, training
from tritone_build.recipe.examples import IGNORED
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES

TEST_SENTENCES = SENTENCES + PARAGRAPH.split(". ")


class WatchedTraining:
    """The real training, which also notes the student's losses on one batch before and after."""

    def __call__(self, student, examples, steps, save):
        self.batch = examples.batch(1, 40, seed=0)
        self.sound_loss_before, _, _ = student(self.batch).tolist()
        training.train(student, examples, steps, save)
        self.sound_loss, self.word_loss, _ = student(self.batch).tolist()


@pytest.fixture
def denormals_are_restored():
    """The recipe has its whole process flush denormal numbers to zero."""
    yield
    torch.set_flush_denormal(False)


@torch.no_grad()
def word_loss_when_stepped(model, batch):
    """The loss on word decisions, a step at a time through the ring, as a server runs the model."""
    utterances = batch["utterance"][0]
    logits = []
    for step, utterance in enumerate(utterances):
        if step == 0 or utterance != utterances[step - 1]:
            state = model.state(1)
        inputs = {
            "last_text": batch["last_text"][:, step, None],
            "last_codes": batch["last_codes"][:, step],
            "text_choices": torch.zeros(1, 2),
            "text_temperature": torch.ones(1),
            "text_uniform": torch.ones(1, 1),
        }
        state = model.temporal(state | inputs)
        logits.append(state["logits"][0])

    decisions = batch["word"][0]
    was_free = decisions != IGNORED
    targets = torch.where(decisions[was_free] == 1, NEW_WORD, PAD)
    return F.cross_entropy(torch.stack(logits)[was_free], targets).item()


@pytest.mark.slow
@pytest.mark.usefixtures("denormals_are_restored")
def test_the_recipe_learns_and_writes_a_checkpoint_that_steps_as_it_trained(tmp_path, monkeypatch):
    watched = WatchedTraining()
    monkeypatch.setattr(recipe, "train", watched)
    monkeypatch.setattr(corpus, "sentences", lambda: TEST_SENTENCES)
    monkeypatch.setattr("sys.argv", ["recipe", str(tmp_path), "--steps", "12"])
    recipe.main()
    assert watched.sound_loss < watched.sound_loss_before - 0.1

    model = Dsm.load(DsmCheckpoint.open(tmp_path / "checkpoint").folder)
    stepped_loss = word_loss_when_stepped(model, watched.batch)
    assert stepped_loss == pytest.approx(watched.word_loss, abs=0.005)


@pytest.mark.skipif(
    not corpus.FORTUNES.is_dir() or not corpus.WORDNET.is_dir(),
    reason="needs wordnet-base, fortunes",
)
def test_the_test_sentences_are_not_in_the_corpus():
    def letters(text):
        return "".join(filter(str.isalpha, text.lower()))

    trained_on = {letters(text) for text in corpus.sentences()}
    assert trained_on.isdisjoint(letters(text) for text in TEST_SENTENCES)
