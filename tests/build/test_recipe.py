"""The recipe that makes the built-in voice, for a few steps on a few sentences."""

import pytest
import torch
from torch.nn import functional as F

from tritone_backend.families.dsm.word_machine import NEW_WORD, PAD
from tritone_bench.texts import UNSEEN_SENTENCES
from tritone_build.bundler import build
from tritone_build.checkpoints.dsm import DsmCheckpoint
from tritone_build.networks.dsm import Dsm
from tritone_build.recipe import __main__ as recipe
from tritone_build.recipe import corpus, pitch, training
from tritone_build.recipe.codebook import Codebook
from tritone_build.recipe.examples import IGNORED
from tritone_build.recipe.teacher import Teacher
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES

TEST_SENTENCES = SENTENCES + PARAGRAPH.split(". ")


class WatchedTraining:
    """The real training, which also notes each student's losses on one batch before and after."""

    def __init__(self):
        self.before = {}
        self.after = {}

    def __call__(self, student, batch_for, steps, save):
        names = [name for name, _ in student.loss_weights]
        self.batch = batch_for(0)
        self.before.update(zip(names, student(self.batch).tolist(), strict=True))
        with torch.compiler.set_stance("force_eager"):  # Compiling takes minutes.
            training.train(student, batch_for, steps, save)
        self.after.update(zip(names, student(self.batch).tolist(), strict=True))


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
    for rows in ("_TEXT_ROWS", "_RECORDING_ROWS"):
        monkeypatch.setattr(recipe, rows, 1)
    monkeypatch.setattr(recipe, "_ROW_STEPS", 40)
    monkeypatch.setattr("sys.argv", ["recipe", str(tmp_path), "--steps=20", "--codec-steps=20"])
    recipe.main()
    assert watched.after["codes"] < watched.before["codes"] - 0.1
    assert watched.after["bands"] < watched.before["bands"] - 0.1

    folder = DsmCheckpoint.open(tmp_path / "checkpoint").folder
    stepped_loss = word_loss_when_stepped(Dsm.load(folder), watched.batch)
    assert stepped_loss == pytest.approx(watched.after["words"], abs=0.005)
    assert build(str(folder)).lookahead_frames == 1


def test_a_code_belongs_to_one_phoneme():
    readings = Teacher(bfloat16=False).read(TEST_SENTENCES[:8])
    codebook = Codebook.fit(readings, size=256)

    assert len(codebook.labels) == 256
    for reading in readings:
        assert codebook.labels[codebook.encode(reading)].tolist() == reading.script.labels.tolist()


def test_the_pitch_of_a_gliding_voice_is_tracked_and_a_hiss_has_none():
    torch.manual_seed(0)
    octaves = torch.linspace(-0.5, 0.7, 80 * 256)
    cycles = (200 * 2**octaves / 22_050).cumsum(0)
    # As in speech, the second harmonic is the strongest.
    angles = 2 * torch.pi * cycles
    voice = angles.sin() + 3 * (2 * angles).sin() + (3 * angles).sin()
    hiss = torch.randn(20 * 256).diff(prepend=torch.zeros(1))

    tracked = pitch.track(0.03 * torch.cat([voice, hiss]))

    assert (tracked.octaves[2:78] - octaves[255::256][2:78]).abs().max() < 0.01
    assert tracked.periodicity[2:78].min() > pitch.VOICED
    assert tracked.periodicity[83:].max() < pitch.UNVOICED


@pytest.mark.skipif(
    not corpus.FORTUNES.is_dir() or not corpus.WORDNET.is_dir(),
    reason="needs wordnet-base, fortunes",
)
def test_the_test_sentences_are_not_in_the_corpus():
    def letters(text):
        return "".join(filter(str.isalpha, text.lower()))

    trained_on = {letters(text) for text in corpus.sentences()}
    assert trained_on.isdisjoint(letters(text) for text in TEST_SENTENCES + UNSEEN_SENTENCES)
