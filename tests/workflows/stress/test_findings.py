"""The figures, against planted models, stored audio and jiwer."""

import html
import io
import json
import re
import threading
from base64 import b64decode

import jiwer
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import devsim
from devsim.stages.codec import Codec
from devsim.stages.gain import Gain
from devsim.workflows.stress import predictions, versions
from devsim.workflows.stress.scoring import normalised
from tests.builders import noise, read_rows, write_clip, write_rows
from tests.workflows.stress import planted
from tests.workflows.stress.planted import RATE, tones

HOSTILE = '<img src=x onerror="alert(1)"> {{ 7*7 }}'


def listening(heard, answer=lambda samples, rate: "low"):
    def model(samples, rate):
        heard.append(samples.copy())
        return answer(samples, rate)

    return model


def transcribed(folder, texts):
    rows = [[f"audio/clip{n}.wav", f"room{n}", text] for n, text in enumerate(texts)]
    write_rows(tones(folder, len(texts)) / "meta.csv", ["filename", "identifier", "text"], rows)
    return folder


def test_a_model_that_fails_on_noise_is_blamed_on_the_noise(corpus, out, device, hissy):
    devices = [device("quiet", gain=Gain(db=-3)), hissy]
    result = devsim.stress(corpus, model=planted.needs_quiet, devices=devices, out=out)
    assert (result.metric, result.clean, list(result.devices)) == (
        "accuracy",
        1,
        ["hissy", "quiet"],
    )
    found = result.devices["hissy"]
    assert (found.value, found.difference, found.interval) == (0, -1, (-1, -1))
    assert found.stages == {"response": 0, "gain": 0, "noise": 1}
    assert (found.causes, result.verdict("quiet")) == (["noise"], "no harm")
    namespace = {"devsim": devsim}
    exec(result.training_line, namespace)
    assert [d.fingerprint for d in namespace["augment"].devices] == [hissy.fingerprint]


def test_a_model_that_needs_treble_is_blamed_on_what_cuts_it(corpus, out, device):
    dull, codec = signal.firwin(63, 3000, fs=RATE), Codec("mulaw")
    devices = [
        device("dull", dull),
        device("coded", codec=codec),
        device("both", dull, codec=codec),
    ]
    result = devsim.stress(corpus, model=planted.needs_treble, devices=devices, out=out)
    assert {name: result.verdict(name) for name in result.devices} == {
        "dull": "response",
        "coded": "codec",
        "both": "response, codec, each alone",
    }
    assert result.devices["both"].stages == {"response": 0, "codec": 0}
    assert "On both, no part undoes half" in (out / "stress.html").read_text()


def test_the_model_hears_what_generate_stores_whole_and_with_each_part_off(tmp_path, out):
    source = write_clip(tmp_path / "one/x.wav", noise(0.5, RATE, 0.02), RATE).parent
    call, heard = devsim.load_device("video_call"), []
    devsim.stress(source, model=listening(heard), devices=call, out=out, seed=3)
    stored = set()
    for n, variant in enumerate(["A", call, *map(call.without, call.parts)]):
        devsim.generate(variant, source=source, out=tmp_path / f"d{n}", rate=RATE, seed=3)
        (file,) = (tmp_path / f"d{n}").rglob("audio/*.wav")
        stored.add(soundfile.read(file, dtype="float32")[0].tobytes())
    assert len(stored) > 5
    assert sorted(samples.tobytes() for samples in heard) == sorted(stored)


def test_a_long_clip_with_an_offset_is_heard_as_generate_stores_it(tmp_path, out):
    source = write_clip(tmp_path / "one/x.wav", noise(14, RATE, 0.02) + 0.01, RATE).parent
    heard = []
    devsim.stress(source, model=listening(heard), devices="phone_call", breakdown="none", out=out)
    devsim.generate("phone_call", source=source, out=tmp_path / "stored", rate=RATE)
    (file,) = (tmp_path / "stored").rglob("audio/*.wav")
    np.testing.assert_array_equal(heard[-1], soundfile.read(file, dtype="float32")[0])


def test_workers_and_batches_change_no_answer_and_the_model_stays_in_one_thread(
    corpus, tmp_path, hissy, monkeypatch
):
    threads = set()

    def model(samples, rate):
        threads.add(threading.get_ident())
        answer = f"{samples.sum():.9f}"
        samples[:] = 0  # must not reach another version
        return answer

    options = {"model": model, "devices": [hissy, "S1"], "metric": "agreement"}
    devsim.stress(corpus, out=tmp_path / "a", jobs=1, **options)
    monkeypatch.setattr(versions, "_VERSIONS_WORTH_PROCESSES", 0)
    monkeypatch.setattr(versions, "_TASK_SAMPLES", 1)
    monkeypatch.setattr(versions, "_WINDOW_SAMPLES", 100_000)
    devsim.stress(corpus, out=tmp_path / "b", jobs=2, **options)
    assert read_rows(tmp_path / "a/predictions.csv") == read_rows(tmp_path / "b/predictions.csv")
    assert threads == {threading.get_ident()}


def test_a_sampled_breakdown_saves_work_and_estimates_the_full_one(tmp_path, hissy, monkeypatch):
    def model(samples, rate):
        """Noise breaks the low clips, and the device's gain rescues the high ones."""
        if planted.pitch(samples, rate) == "low":
            return planted.needs_quiet(samples, rate)
        return "low" if samples[-800:].any() and samples.std() > 0.031 else "high"

    monkeypatch.setitem(predictions.BREAKDOWNS, "auto", 8)
    source, results, calls = tones(tmp_path / "s", 40), {}, {}
    for kind in ("full", "auto", "none"):
        tested = listening(calls.setdefault(kind, []), model)
        options = {"devices": hissy, "out": tmp_path / kind, "breakdown": kind}
        results[kind] = devsim.stress(source, model=tested, **options)
    assert results["full"].devices["hissy"].stages == {"response": 0.5, "gain": 0, "noise": 1}
    assert results["auto"].devices == results["full"].devices
    assert results["none"].devices["hissy"].stages == {}
    assert len(calls["none"]) < len(calls["auto"]) < len(calls["full"])
    assert ["estimates" in str(result.notes) for result in results.values()] == [False, True, False]


def test_word_error_rate_is_jiwers_over_all_words(tmp_path, out, hissy):
    texts = ["Hello, World!", "It's a well-known fact that this one is much longer."] * 3
    source = transcribed(tmp_path / "speech", texts)
    spoken = ["hello world", "its a well known fact that this one is much longer"]
    misheard = ["", "its a well known fact that this one was much longer too"]

    def model(samples, rate):
        said = misheard if samples[-800:].std() > 1e-3 else spoken
        return said[planted.pitch(samples, rate) == "high"].upper() + "."

    result = devsim.stress(source, model=model, devices=hissy, out=out)
    found = result.devices["hissy"]
    assert (result.metric, result.clean, found.causes) == ("wer", 0, ["noise"])
    assert found.value == found.difference == pytest.approx(jiwer.wer(spoken, misheard))
    assert 2 / 11 - 1e-9 <= found.interval[0] < found.difference < found.interval[1] <= 1
    with pytest.raises(devsim.DevsimError, match="hissy"):
        result.check(max_drop=0.3)


@given(st.text(st.characters(max_codepoint=0x17F)))
def test_normalising_ignores_spacing_and_closing_punctuation(text):
    assert normalised(f"  {text}?! ") == normalised(text) == " ".join(normalised(text).split())


def test_unlabelled_audio_is_scored_by_agreement(corpus, out, hissy):
    (corpus / "meta.csv").unlink()
    result = devsim.stress(corpus / "audio", model=planted.needs_quiet, devices=hissy, out=out)
    assert (result.metric, result.clean, result.devices["hissy"].value) == ("agreement", 1, 0)


def test_few_locations_give_no_interval(tmp_path, out, hissy):
    source = tones(tmp_path / "s", per_location=4)
    result = devsim.stress(source, model=planted.needs_quiet, devices=hissy, out=out)
    assert result.devices["hissy"].interval is None
    assert "3 location(s)" in result.notes[0]


def test_foreign_labels_are_wrong_and_both_sets_are_shown(corpus, out, hissy):
    result = devsim.stress(corpus, model=lambda *_: 7, devices=hissy, out=out)
    assert result.clean == 0
    assert re.search("model's labels: '7'.*corpus's labels: 'high', 'low'", result.notes[0])
    with pytest.raises(devsim.DevsimError, match="cannot be checked"):
        result.check(max_drop=1)
    assert result.verdict("hissy") == "not known"
    assert "No device did harm" not in (out / "stress.html").read_text("utf-8")


def test_only_the_test_list_is_sampled_and_a_larger_sample_holds_the_smaller(corpus, tmp_path):
    names = [f"audio/clip{n}.wav" for n in range(12)]
    for side, listed in (("train", names[:4]), ("evaluate", names[4:])):
        path = corpus / f"evaluation_setup/fold1_{side}.csv"
        write_rows(path, ["filename"], [[name] for name in listed])

    def sample(size, seed):
        out = tmp_path / f"out{size}"
        devsim.stress(corpus, model=planted.pitch, devices="S1", out=out, max_clips=size, seed=seed)
        return {row["filename"] for row in read_rows(out / "predictions.csv")}

    small, larger = sample(3, seed=0), sample(4, seed=1)
    assert len(small) == 3
    assert small < larger < sample(None, seed=0) == set(names[4:])


def test_the_page_plays_what_the_model_heard_and_text_stays_text(tmp_path, out, hissy):
    source = transcribed(tmp_path / "s", [HOSTILE] * 2)

    def model(samples, rate):
        return "=1+1 </p><script>" if samples[-800:].std() > 1e-3 else HOSTILE

    result = devsim.stress(source, model=model, devices=hissy, out=out)
    page = (out / "stress.html").read_text()
    assert not re.search("<(img|script)|https?:", page)
    assert HOSTILE in html.unescape(page)
    assert html.unescape(re.sub("<.*?>", "", page)).strip().endswith(result.training_line)
    clips = [b64decode(data) for data in re.findall('audio/flac;base64,(.*?)"', page)]
    assert [model(*soundfile.read(io.BytesIO(c))) == HOSTILE for c in clips] == [True, False] * 2
    assert not any(row["prediction"].startswith("=") for row in read_rows(out / "predictions.csv"))
    assert not list(out.rglob("clip*"))


def test_a_page_has_a_pair_to_hear_when_nothing_broke(corpus, out, hissy):
    result = devsim.stress(corpus, model=planted.pitch, devices=hissy, out=out, max_clips=2)
    assert (out / "stress.html").read_text().count("<audio") == 2
    assert '"consumer"' in result.training_line


def test_json_stays_clean_and_max_drop_sets_the_status(cli, corpus, out, hissy, tmp_path):
    folder = devsim.save_device(hissy, tmp_path)
    model = f"{planted.__name__}:talkative"
    command = ("stress", "--source", corpus, "--model", model, "--device", folder, "--out", out)
    failed = cli(*command, "--json", "--max-drop", 0.99, ok=False)
    assert json.loads(failed.stdout)["devices"]["hissy"]["stages"]["noise"] == 1
    assert "Testing will take about" in failed.stderr
    assert "--max-drop 0.99 allows: hissy" in failed.stderr
    assert re.search(r"hissy +noise +0\.0% +-100\.0", cli(*command, "--max-drop", 1).stdout)
    assert "from 0 to 1" in cli(*command, "--max-drop", 5, ok=False).stderr


def test_a_loud_corpus_is_not_clipped(tmp_path, out, device):
    write_clip(tmp_path / "loud/x.wav", 0.95 * np.sin(np.arange(RATE) / 3), RATE)
    heard, hot = [], device("hot", [2.0])
    result = devsim.stress(tmp_path / "loud", model=listening(heard), devices=hot, out=out)
    assert max(np.abs(samples).max() for samples in heard) < 0.99
    assert "hot by 6 dB" in str(result.notes)
