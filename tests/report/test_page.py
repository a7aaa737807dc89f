"""report.html in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from stream_monitor.report import document
from tests.report.browsing import (
    EVENT_COLOR,
    LINE_COLOR,
    RAW_COLOR,
    URGENT_COLOR,
    click_link,
    count_pixels,
    download_csv,
    drag_x_range,
    hover_left_edge,
    locate_engine_links,
)
from tests.report.factories import (
    ENGINE_TYPE,
    INJECTION_STRINGS,
    generate_flights,
    make_alert,
    make_assessment,
    make_event,
    make_life,
)


@pytest.fixture
def fleet_page(page_loader):
    return page_loader(
        *generate_flights("E9", 2),
        *generate_flights("E10", 1, onset_cycle=80),
        make_assessment("E2", 7, rul=make_life(40)),
        make_assessment("E1", 1, status="warming_up", rul=None, diagnosis=None, egt_margin=None),
        alerts=[make_alert("E10", 82), make_alert("E10", 83, level="urgent")],
        events=[make_event("E10", "wash", 40, note="At the gate"), make_event("E1", "retire", 1)],
    )


def test_the_fleet_shows_the_worst_engine_first_with_its_latest_values(fleet_page):
    expect(locate_engine_links(fleet_page)).to_have_text(["E10", "E2", "E9", "E1"])
    worst, *_, last = fleet_page.locator("tbody tr").all()
    for text in ("Urgent HP compressor", "90% likely", "300 (290 to 320)", "48.0 K", "Cycle 100"):
        expect(worst).to_contain_text(text)
    expect(worst).to_contain_text("2026-02-03 08:00 UTC")
    expect(last).to_contain_text("Retired")
    for text in ("Advisory only", "Rejected rows: 3", "<b>flights.csv</b>"):
        expect(fleet_page.locator("body")).to_contain_text(text)


def test_sorting_uses_natural_order_for_ids_and_puts_missing_values_last(fleet_page):
    fleet_page.get_by_role("button", name="Engine").click()
    expect(locate_engine_links(fleet_page)).to_have_text(["E1", "E2", "E9", "E10"])
    for expected in (["E10", "E2", "E9", "E1"], ["E2", "E9", "E10", "E1"]):
        fleet_page.get_by_role("button", name="EGT margin").click()
        expect(locate_engine_links(fleet_page)).to_have_text(expected)


def test_a_search_filters_the_table_and_the_export(fleet_page):
    fleet_page.get_by_role("searchbox").fill("g-test")
    expect(locate_engine_links(fleet_page)).to_have_text(["E10", "E9"])
    fleet_page.get_by_role("searchbox").fill("g-test HPC")
    (row,) = download_csv(fleet_page)
    assert (row["engine_id"], row["fault"], row["life_low"]) == ("E10", "hpc", "290")
    assert row["last_time"] == "2026-02-03T08:00:00.000Z"


def test_a_large_fleet_is_paginated_but_exported_in_full(page_loader):
    page = page_loader(*(make_assessment(str(n), 1) for n in range(250)))
    expect(locate_engine_links(page)).to_have_count(200)
    assert len(download_csv(page)) == 250
    page.get_by_role("button", name="Show more").click()
    expect(locate_engine_links(page)).to_have_count(250)
    click_link(page, "240")
    click_link(page, "Fleet")
    expect(page.get_by_role("link", name="240")).to_be_in_viewport()


def test_an_engine_is_charted_with_its_partner_with_its_events_and_alerts(fleet_page):
    click_link(fleet_page, "E10")
    for title in ("EGT margin, K", "Life left", "Efficiency change", "Flow change", "Δ p3, Pa"):
        expect(fleet_page.get_by_role("group", name=title)).to_have_count(2)
    own_chart, partner_chart = (
        fleet_page.get_by_role("group", name=f"Δ T5 (EGT), K · {e}") for e in ("E10", "E9")
    )
    assert own_chart.bounding_box()["y"] == partner_chart.bounding_box()["y"]
    for color in (LINE_COLOR, RAW_COLOR, EVENT_COLOR):
        assert count_pixels(own_chart, color) > 30
    assert count_pixels(partner_chart, EVENT_COLOR) == 0
    assert count_pixels(own_chart, URGENT_COLOR) > 30
    expect(fleet_page.get_by_role("row", name="Wash")).to_contain_text("At the gate")


def test_an_engine_can_be_charted_alone_and_by_date(fleet_page):
    click_link(fleet_page, "E10")
    fleet_page.get_by_label("Other wing").select_option("Hide")
    fleet_page.get_by_label("Against").select_option("Date")
    chart = fleet_page.get_by_role("group", name="Δ T5 (EGT), K", exact=True)
    expect(chart).to_contain_text("Time")
    chart.press("End")
    # Smoothed: the steady state of 12.44, minus the step's remaining transient of 12 × 0.8²¹.
    expect(chart.locator(".u-value")).to_have_text(["2026-02-03 08:00 UTC", "12", "12.3"])
    assert count_pixels(chart, LINE_COLOR) > 300


def test_zooming_one_chart_zooms_them_all_until_it_is_undone(page_loader):
    page = page_loader(*generate_flights("1", 1))
    click_link(page, "1")
    margin, health = (page.get_by_role("group", name=name) for name in ("EGT margin", "Flow"))

    drag_x_range(margin, 0.5, 0.9)
    expect(hover_left_edge(health)).to_have_text("51")
    margin.press("-")
    expect(hover_left_edge(health)).to_have_text("1")
    margin.press("End")
    margin.press("+")
    expect(hover_left_edge(health)).to_have_text("51")


def test_a_downsampled_spike_is_still_drawn(page_loader):
    page = page_loader(*(make_assessment("1", n, t5=25 * (n == 0)) for n in range(6000)))
    click_link(page, "1")
    expect(page.get_by_text("are drawn in groups")).to_be_visible()
    chart = page.get_by_role("group", name="Δ T5")
    chart.press("Home")
    expect(chart.get_by_role("row", name="Highest").locator(".u-value")).to_have_text("25")


def test_an_alert_ranks_its_causes_and_lists_inspections(fleet_page):
    click_link(fleet_page, "Urgent HP compressor")
    causes = fleet_page.locator("section", has_text="Likely causes").locator("tbody tr")
    expect(causes).to_have_text(["HP compressor90%", "T5 sensor7%"])
    deltas = fleet_page.locator("section", has_text="Deltas seen").locator("tbody tr")
    expect(deltas).to_have_text(["T5+12 K+11.5 K", "p3−9,000 Pa−8,500 Pa"])
    expect(fleet_page.locator("ol")).to_contain_text("Borescope the compressor")
    expect(fleet_page.locator("ol")).to_contain_text("It had no such alert then, which points")
    expect(fleet_page.locator("ol a")).to_have_text("E9")
    assert count_pixels(fleet_page.locator(".plot").first, LINE_COLOR) > 300


@pytest.mark.parametrize(
    ("kind", "subject", "advice"),
    [
        ("rul", "life", "Plan the removal"),
        ("margin", "egt_margin", "Wash the engine"),
        ("margin", "egt_rise", "fuel flow"),
        ("margin", "oil_pressure", "troubleshooting"),
        ("sensor", "T5", "Inspect the probe"),
        ("data", "cycle_count", "serial number"),
        ("fault", "unexplained", "unreported"),
        ("fault", "divergence", "which engine moved"),
        ("sensor", "air_data", "static ports"),
        ("exceedance", "T5", "before the next flight"),
    ],
)
def test_every_kind_of_alert_has_its_own_advice(page_loader, kind, subject, advice):
    alert = make_alert("1", 5, kind=kind, subject=subject, evidence={"limit": 20.5})
    page = page_loader(*generate_flights("1", 1), alerts=[alert])
    page.locator("main a.chip").click()
    expect(page.locator("ol")).to_contain_text(advice)
    expect(page.get_by_role("row", name="Limit 20.5")).to_be_visible()


def test_keyboard_navigation_opens_an_alert_and_returns(fleet_page):
    fleet_page.get_by_role("searchbox").focus()
    fleet_page.keyboard.type("e10")
    for _ in range(10):  # the export, seven headings, the engine and its alert
        fleet_page.keyboard.press("Tab")
    fleet_page.keyboard.press("Enter")
    expect(
        fleet_page.get_by_role("heading", name="HP compressor alert on engine E10")
    ).to_be_focused()
    fleet_page.go_back()
    expect(fleet_page.get_by_role("searchbox")).to_have_value("e10")


def test_no_view_scrolls_horizontally_on_a_phone(page_loader, page):
    page.set_viewport_size({"width": 360, "height": 700})
    name, delta = "7" * 128, {"seen": -123456.0, "expected": -120000.0, "unit": "lb/h/psi"}
    page_loader(
        *generate_flights(name, 1, onset_cycle=80),
        *generate_flights("E9", 2),
        alerts=[make_alert(name, 82, evidence={"deltas": {name: delta}})],
    )
    for link in (name, "Warning HP compressor", "Alerts 1", "Margins", "Planning", "Fleet"):
        click_link(page, link)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markup_in_user_text_is_not_interpreted_in_every_view(page_loader):
    page = page_loader(
        *(
            make_assessment(text, 1, aircraft=text, note=text, deltas={text: 1.0})
            for text in INJECTION_STRINGS
        ),
        alerts=[make_alert(text, 1, summary=text, subject=text) for text in INJECTION_STRINGS],
        events=[make_event(text, "wash", 1, note=text) for text in INJECTION_STRINGS],
    )
    assert locate_engine_links(page).all_text_contents() == INJECTION_STRINGS
    for row, text in enumerate(INJECTION_STRINGS):
        locate_engine_links(page).nth(row).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Engine {text}")
        assert page.locator("main img, main script").count() == 0
        page.locator("main a.chip").click()
        expect(page.locator(".lead")).to_contain_text(text)
        assert page.locator("main img, main script").count() == 0
        click_link(page, "Fleet")
    for link in (f"Alerts {len(INJECTION_STRINGS)}", "Margins", "Planning"):
        click_link(page, link)
        expect(locate_engine_links(page)).to_have_count(len(INJECTION_STRINGS))
        assert page.locator("main img, main script").count() == 0


def test_no_exported_cell_is_a_formula(page_loader):
    page = page_loader(
        *(make_assessment(text, 1, aircraft="-2+3", egt_margin=-4.5) for text in INJECTION_STRINGS)
    )
    rows = download_csv(page)
    assert [row["engine_id"] for row in rows] == [
        re.sub("^(?=[=@])", "'", i) for i in INJECTION_STRINGS
    ]
    assert (rows[0]["aircraft"], rows[0]["egt_margin"]) == ("'-2+3", "-4.5")


def test_a_file_over_the_size_limit_omits_the_lowest_priority_series_with_a_notice(
    page_loader, monkeypatch
):
    monkeypatch.setattr(document, "MAX_SERIES_BYTES", 1)
    page = page_loader(
        make_assessment("healthy", 1),
        make_assessment("faulty", 1),
        alerts=[make_alert("faulty", 1)],
    )
    click_link(page, "faulty")
    expect(page.get_by_role("group", name="Δ T5")).to_be_visible()
    click_link(page, "Fleet")
    click_link(page, "healthy")
    expect(page.get_by_text("no room for this engine's trends")).to_be_visible()


def test_an_empty_fleet_and_an_unknown_engine_are_explained(page_loader):
    page = page_loader()
    expect(page.get_by_text("No engine has been assessed yet.")).to_be_visible()
    page.goto(f"{page.url}#type={ENGINE_TYPE}&engine=gone")
    expect(page.get_by_text("This page has no such engine.")).to_be_visible()
