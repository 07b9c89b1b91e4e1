"""`--listen`, read by Chromium and by Prometheus's own parser."""

import os
import re
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from topic import Topic

from job import Job

# It would rename the page if it were taken for HTML, and end a label early if it were not escaped.
NAME = '<img src=x onerror="document.title=1">\\'

SQL = f"""
SET 'execution.checkpointing.interval' = '100 ms';
CREATE TABLE `{NAME}` (
  ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '%s', 'properties.bootstrap.servers' = '%s',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'csv', 'csv.ignore-parse-errors' = 'true');
CREATE TABLE counts (n BIGINT) WITH ('connector' = 'print');
INSERT INTO counts SELECT COUNT(*)
FROM TABLE(TUMBLE(TABLE `{NAME}`, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end;
"""


def get(url, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, method=method)) as response:
        return response.read().decode()


def metrics(url):
    families = text_string_to_metric_families(get(f"{url}metrics"))
    return {
        (sample.name.removeprefix("windrow_"), sample.labels.get("partition", "")[-1:]): sample
        for family in families
        for sample in family.samples
    }


@pytest.fixture
def url(broker):
    """Of a job that waits for partition 1, and has had a late row and a bad one in partition 0."""
    topic = Topic(broker, 2)
    at = "2026-01-01 00:{}".format
    topic.send(at("00:10"), at("01:30"), at("00:20"), "soon", at("03:10"))
    topic.send(at("00:15"), at("02:40"), partition=1)
    job = Job(SQL % (topic.name, broker.address), "--listen", "0")
    url = job.until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", job.log))[0]
    job.until(lambda: len(job.lines) == 2 and metrics(url)["rows_read_total", ""].value == 7)
    return url


def test_metrics_tell_which_partition_holds_the_job_back(url):
    samples = metrics(url)
    values = {key: sample.value for key, sample in samples.items()}
    assert [values["partition_holds_back", it] for it in "01"] == [0, 1]
    assert [values["partition_rows_late_total", it] for it in "01"] == [1, 0]
    assert [values["partition_rows_rejected_total", it] for it in "01"] == [1, 0]
    assert values["partition_watermark_seconds", "1"] == 1_767_225_600 + 155
    assert values["rows_written_total", ""] == 2 and values["checkpoint_id", ""] >= 1
    assert samples["partition_idle", "0"].labels["table"] == NAME

    assert get(f"{url}healthz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="405"):
        get(url, "POST")


def test_the_page_shows_the_job_and_keeps_text_as_text(url):
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += [f"--user-data-dir={Path('profile').resolve()}", "--window-size=1100,1000"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"--screenshot={Path('page.png').resolve()}", "--dump-dom", url]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    assert "<title>Windrow</title>" in page and "<img" not in page
    assert '<td>&lt;img src=x onerror="document.title=1"&gt;\\</td>' in page
    assert page.count("holds the job back") == 1 and page.count("<circle") == 2
    assert "2026-01-01 00:02:00.000 to 2026-01-01 00:03:00.000" in page
    assert "<title>&lt;2m: 1</title>" in page and "WindowAggregateExec" in page
    assert Path("page.png").read_bytes().startswith(b"\x89PNG")
