"""`swsp serve`: its endpoints, its refusals, its process and its page."""

import http.client
import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest
import uvicorn
from doc_examples import examples, first_missing
from helpers import about, swsp, write_lines
from playwright.sync_api import expect, sync_playwright

import dist_swsp
from dist_swsp.server import listening, schema
from dist_swsp.server.app import create_app

QUICK = {"model.spaces": "P4,D4,E4", "train.max_steps": 3, "train.negatives": 8, "model.init_scale": 0.3}
MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>é</b>"
QUERIES = {"kg": {"head": "virus", "relation": "causes"}, "rec": {"user": 3}, "text": {"text": "t3w1 t3w2"}}
TARGETS = {"kg": "tail", "rec": "item", "text": "label"}
GRAPH_QUERY = QUERIES["kg"]
JSON = {"Content-Type": "application/json"}
LOCAL = listening.allowed_hosts("127.0.0.1", "127.0.0.1")
RICH = {
    "name": "a",
    "score": 1.5,
    "probability": 0.875,
    "embeddings": 0.75,
    "bias": 0.25,
    "spaces": [{"space": 0, "kind": "E4", "weight": 1.0, "score": 0.5}],
    "evidence": [{"expert": "<i>rules</i>", "text": MARKUP}],
}


@contextmanager
def serving(model, hosts=LOCAL):
    """Serve a model from a thread, and yield a client for it."""
    server = uvicorn.Server(uvicorn.Config(create_app(model, hosts), log_config=None))
    with listening.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def stand_in(predict, path="/srv/run"):
    """Return a graph model that answers with a function."""
    return SimpleNamespace(path=path, settings=SimpleNamespace(task="kg"), predict=lambda **_: predict())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("served")
    entities = ["virus", "disease_or_syndrome", MARKUP, *map(str, range(27))]
    sides = rng.choice(entities, 400), rng.choice(["causes", "treats"], 400), rng.choice(entities, 400)
    tables = {
        "kg": pd.DataFrame(dict(zip(["head", "relation", "tail"], sides, strict=True))),
        "rec": pd.DataFrame(rng.integers(40, size=(500, 2))),
        "text": pd.DataFrame({"text": [about(i % 20, rng) for i in range(200)], "label": np.arange(200) % 20}),
    }
    settings = {"kg": QUICK, "rec": QUICK | {"model.user": "bag"}, "text": QUICK}
    return {task: dist_swsp.train(tables[task], folder / task, task=task, settings=settings[task]) for task in tables}


@pytest.fixture(scope="module")
def clients(models):
    with ExitStack() as stack:
        yield {task: stack.enter_context(serving(dist_swsp.load(model.path))) for task, model in models.items()}


def answer(client, path, body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize("task", QUERIES)
@pytest.mark.parametrize("options", [{}, {"k": 3, "explain": True}, {"include_known": True, "candidates": [1, "2"]}])
def test_predictions_are_those_of_python(models, clients, task, options):
    model, query = models[task], QUERIES[task]
    assert answer(clients[task], "/predict", query | options) == model.predict(**query, **options)
    queries, in_python = {
        "kg": (
            [query, {"relation": "causes", "tail": "absent"}],
            [("virus", "causes", None), (None, "causes", "absent")],
        ),
        "rec": ([query, {"items": [1, 2]}, {"user": "absent"}, {"items": []}], [3, [1, 2], "absent", []]),
        "text": ([query, {"text": ""}], ["t3w1 t3w2", ""]),
    }[task]
    expected = list(model.predict_many(in_python, **options))
    assert answer(clients[task], "/predict/batch", {"queries": queries} | options) == {"answers": expected}


@pytest.mark.parametrize("task", QUERIES)
def test_scores_and_neighbours_are_those_of_python(models, clients, task):
    model, client, of = models[task], clients[task], "labels" if task == "text" else None
    records = [{TARGETS[task]: name} | QUERIES[task] for name in ("1", "absent")]
    known, absent = answer(client, "/score", {"records": records})["results"]
    assert known["score"] == pytest.approx(model.score([(*QUERIES[task].values(), "1")])[0], abs=1e-5)
    assert (known["untrained"], absent["untrained"], absent["score"]) == (False, True, None)
    for path in "/neighbours", "/neighbors":
        assert answer(client, path, {"name": 1, "k": 3, "of": of})["results"] == model.neighbours(1, 3, of)
    assert answer(client, "/score", {"records": []}) == {"results": []}
    assert answer(client, "/predict/batch", {"queries": []}) == {"answers": []}
    assert client.get("/health").json() == {"status": "ok", "task": task}


def test_documents_are_searched(models, clients):
    asked = QUERIES["text"] | {"documents": ["t3w1 t3w4", "t5w1"]}
    assert answer(clients["text"], "/predict", asked) == models["text"].predict(**asked)


def test_keys_that_the_schema_lacks_pass_through():
    expected = {"untrained": False, "new": 1, "results": [RICH | {"newer": [2]}]}
    with serving(stand_in(lambda: expected)) as client:
        assert answer(client, "/predict", GRAPH_QUERY) == expected


@pytest.mark.parametrize(
    ("task", "path", "body", "status", "message"),
    [
        ("kg", "/predict", GRAPH_QUERY | {"head": "viruss"}, 400, "Nearest: 'virus'"),
        ("kg", "/predict", GRAPH_QUERY | {"head": "--x /m/0"}, 400, "'--x /m/0' is not among"),
        ("kg", "/predict", GRAPH_QUERY | {"head": "x" * schema.MAX_NAME}, 400, "is not among"),
        ("kg", "/predict", {"text": "virus"}, 400, "needs the keys (head, relation) or (relation, tail)."),
        ("kg", "/predict", {"head": "virus"}, 400, "The model was trained on"),
        ("kg", "/predict", GRAPH_QUERY | {"documents": ["a"]}, 400, "cannot search documents"),
        ("kg", "/predict", GRAPH_QUERY | {"candidates": []}, 400, "none of the candidates"),
        ("kg", "/predict", GRAPH_QUERY | {"k": 0}, 422, "k: "),
        ("kg", "/predict", GRAPH_QUERY | {"head": True}, 422, "head: "),
        ("kg", "/predict", GRAPH_QUERY | {"head": "\udcff"}, 422, "head: "),
        ("kg", "/predict", GRAPH_QUERY | {"kk": 1}, 422, "kk: "),
        ("kg", "/predict", GRAPH_QUERY | {"\udcff": 1}, 422, ""),
        ("kg", "/neighbours", dict.fromkeys(range(schema.MAX_KEYS + 1)), 422, "The only keys are name, k, of."),
        ("kg", "/predict", [], 422, "body: "),
        ("kg", "/predict/batch", {"queries": [{"head": "virus"}]}, 400, ""),
        ("kg", "/score", {"records": [{"head": "virus", "tail": "1"}]}, 400, "relation"),
        ("kg", "/neighbours", {"name": "virus", "of": "users"}, 400, "The model has vectors of entities"),
        ("rec", "/neighbours", {"name": "absent"}, 400, '"of" users'),
        ("rec", "/predict/batch", {"queries": [{"user": 1}, {"text": "1"}]}, 400, "queries.1 needs"),
        ("rec", "/score", {"records": [{"text": "1", "label": "1"}]}, 400, "records.0 needs the keys (user, item)"),
        ("text", "/predict", {"text": "\udcff"}, 422, "text: "),
        ("text", "/predict", {"text": "t3w1", "documents": []}, 400, "documents"),
        ("kg", "/predict", GRAPH_QUERY | {"head": "x" * (schema.MAX_NAME + 1)}, 422, "at most 10000"),
        ("kg", "/predict", GRAPH_QUERY | {"candidates": [1] * (schema.MAX_LIST + 1)}, 422, "at most 100000"),
        ("kg", "/predict/batch", {"queries": [{}] * (schema.MAX_BATCH + 1)}, 422, "at most 10000"),
        ("kg", "/predict/batch", {"queries": [{}] * 101, "k": 1000}, 422, "at most 100,000"),
        ("text", "/predict/batch", {"queries": [{}] * 1000, "documents": ["x" * 65_000]}, 422, "characters"),
    ],
)
def test_a_mistake_is_explained_without_paths(models, clients, task, path, body, status, message):
    response = clients[task].post(path, content=json.dumps(body), headers=JSON)
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text
    assert str(models[task].path.parent) not in response.text
    assert len(response.text) < 2000


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [(b'{"k": ', JSON, 400), (b"\xff\xff", JSON, 400), (b"", JSON, 422), (b"{}", {"Content-Type": "text/plain"}, 415)],
)
def test_a_body_that_is_not_json_is_refused(clients, content, headers, status):
    response = clients["kg"].post("/predict", content=content, headers=headers)
    assert (response.status_code, type(response.json()["detail"])) == (status, str)


def test_no_file_is_read(clients, tmp_path):
    file = str(write_lines(tmp_path / "names.txt", ["1", "2"]))
    for path, body in [
        ("/predict", QUERIES["text"] | {"candidates": file}),
        ("/predict", QUERIES["text"] | {"documents": file}),
        ("/predict", {"items": file}),
        ("/predict/batch", {"queries": file}),
        ("/score", {"records": file}),
        ("/score", {"records": [file]}),
    ]:
        assert clients["text"].post(path, json=body).status_code == 422
    assert answer(clients["text"], "/predict", {"text": file})["text"] == file
    assert answer(clients["rec"], "/predict/batch", {"queries": [{"user": file}]})["answers"][0]["unknown"] == [file]
    assert "not among" in clients["kg"].post("/predict", json=GRAPH_QUERY | {"candidates": [file]}).text


@pytest.mark.parametrize("error", [OSError("/srv/run is gone"), dist_swsp.UserError("/srv/run/a.npy is damaged.")])
def test_a_failure_of_the_server_shows_no_path(error):
    def fail():
        raise error

    with serving(stand_in(fail)) as client:
        response = client.post("/predict", json=GRAPH_QUERY)
        assert (response.status_code, "srv" in response.json()["detail"]) == (500, False)


def test_a_large_body_is_refused_before_it_has_arrived(clients):
    with closing(http.client.HTTPConnection("127.0.0.1", clients["kg"].base_url.port, timeout=10)) as connection:
        connection.request("POST", "/predict", headers=JSON | {"Content-Length": str(schema.MAX_BODY + 1)})
        assert connection.getresponse().status == 413
    chunks = iter([b" " * schema.MAX_BODY, b"{}"])
    assert clients["kg"].post("/predict", content=chunks, headers=JSON).status_code == 413


def test_a_local_server_refuses_foreign_host_headers(clients):
    for host, status in {"localhost:1": 200, "[::1]:1": 200, "other.test": 400, "localhost.other.test": 400}.items():
        assert clients["kg"].get("/health", headers={"Host": host}).status_code == status
    with serving(stand_in(dict), listening.allowed_hosts("0.0.0.0", "0.0.0.0")) as client:
        assert client.get("/health", headers={"Host": "other.test"}).status_code == 200


def test_the_description_has_every_endpoint_and_nothing_names_another_host(clients):
    described = clients["kg"].get("/openapi.json")
    assert set(described.json()["paths"]) == {"/predict", "/predict/batch", "/score", "/neighbours", "/health"}
    assert "://" not in described.text + clients["kg"].get("/").text
    assert {clients["kg"].get(path).status_code for path in ("/docs", "/redoc")} == {404}


def test_concurrent_clients_get_their_own_answers(models, clients):
    queries = [{"head": str(number % 27), "relation": "causes", "k": 1 + number % 5} for number in range(64)]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda query: answer(clients["kg"], "/predict", query), queries))
    assert found == [models["kg"].predict(**query) for query in queries]


def test_requests_take_turns_and_the_health_check_does_not_wait():
    entered, release = threading.Semaphore(0), threading.Event()

    def predict():
        entered.release()
        return {"released": release.wait(30)}

    with serving(stand_in(predict)) as client, ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(answer, client, "/predict", GRAPH_QUERY) for _ in range(4)]
        assert entered.acquire(timeout=30)
        assert client.get("/health").status_code == 200
        assert not entered.acquire(timeout=0.2)
        release.set()
        assert [request.result() for request in waiting] == [{"released": True}] * 4


def test_a_score_has_the_probability_that_a_threshold_goes_by(clients):
    best = answer(clients["kg"], "/predict", GRAPH_QUERY)["results"][:2]
    (scored,) = answer(clients["kg"], "/score", {"records": [GRAPH_QUERY | {"tail": best[0]["name"]}]})["results"]
    assert scored["probability"] == pytest.approx(best[0]["probability"], abs=1e-5)
    assert answer(clients["kg"], "/predict", GRAPH_QUERY | {"threshold": best[1]["probability"]})["results"] == best
    assert answer(clients["kg"], "/predict", GRAPH_QUERY | {"threshold": 1})["results"] == []
    assert clients["kg"].post("/predict", json=GRAPH_QUERY | {"threshold": 2}).status_code == 422


def test_the_examples_of_the_guide_print_what_is_shown(clients):
    commands = [example for example in examples("docs/serving.md") if example.source.startswith("curl ")]
    assert commands
    for _, command, shown in commands:
        _, url, _, body = shlex.split(command)
        assert first_missing(shown, clients["kg"].post(httpx.URL(url).path, content=body, headers=JSON).text) is None


def test_a_busy_port_and_a_missing_model_are_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Cannot listen" in swsp("serve", tmp_path, "--port", busy.getsockname()[1], fails=True).stderr
    assert "absent" in swsp("serve", tmp_path / "absent", "--port", 0, fails=True).stderr


def test_the_server_imports_no_torch():
    code = "import sys, dist_swsp.server.app, dist_swsp.server.listening; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_finishes_an_open_request_and_stops_cleanly(models, tmp_path, number):
    labels = write_lines(tmp_path / "labels.tsv", ["virus\tA virus", "1\tOne"])
    command = [sys.executable, "-m", "dist_swsp", "serve", models["kg"].path, "--port", "0", "--labels", labels]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = httpx.URL(server.stdout.readline().removeprefix("serving: ").strip())
            assert url.host == "127.0.0.1"
            body = json.dumps(GRAPH_QUERY | {"head": "A virus"}).encode()
            with closing(http.client.HTTPConnection(url.host, url.port, timeout=60)) as connection:
                connection.request("POST", "/predict", headers=JSON | {"Content-Length": str(len(body))})
                assert httpx.get(url.join("/health"), trust_env=False, timeout=60).status_code == 200
                server.send_signal(number)
                time.sleep(0.3)
                connection.send(body)
                found = json.load(connection.getresponse())
            assert (found["head"], found["label"]) == ("virus", "A virus")
            assert (server.communicate(timeout=60), server.returncode) == (("", ""), 0)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("No Chromium is installed. On Debian, run `apt-get install chromium`.")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[offline])


@pytest.fixture
def page(browser):
    """Yield a tab, and check afterwards that no script failed and that no name became an element."""
    with browser.new_page() as page:
        failures = []
        page.on("pageerror", lambda error: failures.append(error))
        expect.set_options(timeout=30_000)
        yield page
        assert (failures, page.title(), page.locator("img, i").count()) == ([], "Ask the model", 0)


def ask(page, question, **fields):
    """Fill in the form, and return the text of each row's cells."""
    page.get_by_label("Find").select_option(label=question)
    for name, text in fields.items():
        page.locator(f"[name={name}]").fill(text)
    page.get_by_role("button", name="Ask").click()
    expect(page.get_by_role("status")).not_to_have_text("Asking…")
    return page.eval_on_selector_all("tbody tr", "rows => rows.map(row => [...row.cells].map(c => c.textContent))")


def test_the_page_shows_names_as_text(models, clients, page):
    page.goto(str(clients["kg"].base_url))
    page.get_by_label("Answers", exact=True).fill("50")
    page.get_by_label("Include known answers").check()
    rows = ask(page, "Tails of a head", head=MARKUP, relation="causes")
    expected = models["kg"].predict(MARKUP, "causes", k=50, include_known=True)["results"]
    assert [row[0] for row in rows] == [result["name"] for result in expected]
    assert all("weight" in row[-1] for row in rows)
    assert MARKUP in [row[0] for row in ask(page, "Similar entities", name="virus")]
    assert ask(page, "Heads of a tail", relation="causes", tail="<i>absent</i>") == []
    expect(page.get_by_role("status")).to_contain_text("'<i>absent</i>' is not among the entities")


def test_the_page_asks_recommenders_and_text_models(clients, page):
    page.goto(str(clients["rec"].base_url))
    assert len(ask(page, "Items for a user", user="3")) == 10
    assert len(ask(page, "Items for a new user", items="1\n2\n")) == 10
    page.goto(str(clients["text"].base_url))
    assert len(ask(page, "Answers for a text", text="t3w1")) == 10
    assert {row[0] for row in ask(page, "Documents for a text", documents="t3w2\nt4w1")} == {"t3w2", "t4w1"}


def test_the_page_shows_probabilities_and_evidence(page):
    with serving(stand_in(lambda: {"untrained": False, "results": [RICH, {"name": "b", "score": 0.5}]})) as client:
        page.goto(str(client.base_url))
        why = f"<i>rules</i>: {MARKUP}embeddings: 0.75000_E4 0.5000 (weight 1.00), bias 0.2500"
        assert ask(page, "Tails of a head", head="a") == [["a", "1.5000", "87.5%", why], ["b", "0.5000", "", ""]]
