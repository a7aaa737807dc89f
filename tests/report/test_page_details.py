"""report.html in Chromium: printing, dates, partners, old figures, search, phones and planning."""

import time

import msgspec
import pytest
from playwright.sync_api import expect

from stream_monitor.messages import Diagnosis, Divergence, MarginTrend
from tests.report.browsing import (
    EVENT_COLOR,
    LINE_COLOR,
    URGENT_COLOR,
    click_link,
    count_pixels,
    download_csv,
    find_pixel_columns,
    hover_left_edge,
    locate_engine_links,
)
from tests.report.factories import (
    ENGINE_TYPE,
    generate_flights,
    get_flight_time,
    make_alert,
    make_assessment,
    make_event,
)

A4_CONTENT_WIDTH = 718  # CSS pixels, inside margins of 10 mm


def test_a_print_has_whole_charts_with_their_legends_and_bars(page_loader, page):
    page.set_viewport_size({"width": 1400, "height": 900})
    page.emulate_media(color_scheme="dark")
    page_loader(*generate_flights("1", 1), *generate_flights("2", 2), alerts=[make_alert("1", 9)])
    click_link(page, "1")
    chart = page.get_by_role("group", name="Δ T5 (EGT), K · 2")
    expect(chart).to_be_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert count_pixels(chart, LINE_COLOR) > 100  # the light theme's, drawn before the event ends
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_CONTENT_WIDTH, "height": 1000})
    edges = page.locator("figure").evaluate_all(
        "all => all.map(figure => [figure.querySelector('canvas'), figure]"
        ".map(element => element.getBoundingClientRect().right))"
    )
    assert len(edges) == 12
    assert all(canvas <= figure <= A4_CONTENT_WIDTH for canvas, figure in edges)
    expect(chart.get_by_text("Smoothed")).to_be_visible()
    # A browser prints a background only if this property asks for it.
    expect(chart.locator(".u-marker").first).to_have_css("print-color-adjust", "exact")
    click_link(page, "Warning HP compressor")
    expect(page.locator(".bar i").first).to_have_css("print-color-adjust", "exact")


def test_an_event_is_drawn_at_its_date_and_an_untimed_flight_keeps_the_date_axis(page_loader):
    flights = list(generate_flights("1", 1, cycles=range(1, 51)))
    flights[10].time = None
    flights += [make_assessment("1", n, time=get_flight_time(n + 150)) for n in range(51, 101)]
    visit = make_event("1", "shop_visit", 50, time=get_flight_time(188))
    page = page_loader(*flights, events=[visit])
    click_link(page, "1")
    page.get_by_label("Against").select_option("Date")
    chart = page.get_by_role("group", name="Δ T5")
    expect(chart).to_contain_text("Time")
    line_columns = find_pixel_columns(chart, LINE_COLOR)
    first, last = min(line_columns), max(line_columns)
    event_columns = find_pixel_columns(chart, EVENT_COLOR)
    event_column = max(set(event_columns), key=event_columns.count)
    assert (event_column - first) / (last - first) == pytest.approx(187 / 249, abs=0.01)


def test_an_alert_names_the_partner_at_its_onset_and_not_the_present_one(page_loader):
    before, after = range(1, 61), range(61, 101)
    shifts = [make_alert(name, 42, time=get_flight_time(42)) for name in ("stays", "moves")]
    page = page_loader(
        *generate_flights("stays", 1),
        *generate_flights("moves", 2, cycles=before),
        *generate_flights("moves", 2, cycles=after, aircraft="G-NEXT"),
        *generate_flights("arrives", 2, cycles=after),
        *generate_flights("other", 1, aircraft="G-NEXT"),
        alerts=shifts,
    )
    for engine, partner in (("stays", "moves"), ("moves", "stays")):
        page.get_by_role("row", name=engine).locator("a.chip").click()
        expect(page.locator("ol a")).to_have_text([partner])
        expect(page.locator("ol")).to_contain_text("of G-TEST at the onset. It had the same alert")
        click_link(page, "Fleet")


def test_each_figure_has_its_own_cycle_and_an_unjudged_phase_is_named(page_loader):
    unjudged = {"status": "out_of_envelope", "deltas": {}, "egt_margin": None}
    unjudged |= {"health": None, "diagnosis": None, "rul": None}
    page = page_loader(
        *generate_flights("1", 1, cycles=range(1, 21), phase="cruise"),
        make_assessment("1", 21, phase="cruise", egt_margin=None, excluded={"T5": "missing"}),
        make_assessment("1", 22, phase="climb", **unjudged),
        alerts=[make_alert("1", 5)],
    )
    row = page.locator("tbody tr")
    expect(row).to_contain_text("500 (490 to 520)As of cycle 21")
    expect(row).to_contain_text("60.0 KAs of cycle 20")
    expect(row).to_contain_text("Not judged")
    (exported,) = download_csv(page)
    cycles = [exported[name] for name in ("egt_margin_cycle", "life_cycle", "last_cycle")]
    assert cycles == ["20", "21", "22"]
    click_link(page, "1")
    expect(page.locator("dl .card", has_text="EGT margin")).to_contain_text("As of cycle 20")
    expect(page.get_by_text("is never judged")).to_contain_text("The phase climb")
    expect(page.get_by_text("At cycle 5: T5 rose")).to_be_visible()


def test_a_search_finds_a_whole_id_and_keeps_a_phrase_together(page_loader):
    faults = {"3": "hpt", "4": "hpc", "5": "lpt"}
    diagnoses = {name: Diagnosis(fault, "M", 0.9, [fault], {}) for name, fault in faults.items()}
    page = page_loader(
        *(make_assessment(name, 1) for name in ("17", "70", "7")),
        *(make_assessment(name, 1, diagnosis=diagnosis) for name, diagnosis in diagnoses.items()),
        alerts=[make_alert("4", 1, subject="lpt")],
    )
    expected_ids = {
        "hp turbine": ["3"],
        "turbine warning": ["4"],
        "No  fault": ["17", "70", "7"],
        "fault": ["4", "3", "5"],
        "ip turbine": [],
        "7": ["7"],
    }
    for query, expected in expected_ids.items():
        page.get_by_role("searchbox").fill(query)
        expect(locate_engine_links(page)).to_have_text(expected)
    page.get_by_role("button", name="Show 2 more that match in part").click()
    expect(locate_engine_links(page)).to_have_text(["7", "17", "70"])


def test_back_restores_the_focused_row_and_a_reload_keeps_the_sort(page_loader):
    page = page_loader(*(make_assessment(str(n), 1, t5=n) for n in range(60)))
    page.get_by_role("button", name="Fuel penalty").click()
    page.get_by_role("button", name="Fuel penalty").click()
    link = page.get_by_role("link", name="5", exact=True)
    link.press("Enter")
    expect(page.get_by_role("heading", name="Engine 5")).to_be_focused()
    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    page.reload()
    expect(locate_engine_links(page).first).to_have_text("59")


def test_a_phone_can_zoom_by_touch_and_follows_the_dark_theme(page_loader, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page_loader(*generate_flights("1", 1))
    click_link(page, "1")
    chart = page.get_by_role("group", name="EGT margin")
    chart.scroll_into_view_if_needed()
    box, session = chart.locator(".u-over").bounding_box(), page.context.new_cdp_session(page)

    def dispatch_touch_events(*steps):
        """Each of `steps` has each finger's position, as a fraction of the chart's width.

        The timestamps make the gesture fast enough for a fling, however slow the machine is.
        """
        start_time = time.time()
        for index, fractions in enumerate([*steps, ()]):
            points = [{"x": box["x"] + x * box["width"], "y": box["y"] + 30} for x in fractions]
            kind = "touchEnd" if not points else "touchMove" if index else "touchStart"
            event = {"type": kind, "touchPoints": points, "timestamp": start_time + index / 100}
            session.send("Input.dispatchTouchEvent", event)

    dispatch_touch_events([0.9], [0.7], [0.5])
    expect(hover_left_edge(chart)).to_have_text("51")
    page.get_by_role("button", name="Zoom out").first.tap()
    expect(hover_left_edge(chart)).to_have_text("1")
    dispatch_touch_events([0.4, 0.6], [0.35, 0.65], [0.3, 0.7])
    expect(hover_left_edge(chart)).to_have_text("26")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 23, 30)")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert (count_pixels(chart, LINE_COLOR), count_pixels(chart, [125, 183, 247]) > 100) == (
        0,
        True,
    )


def test_divergence_raw_values_exceedances_and_per_cent_are_charted(page_loader):
    flights = [
        make_assessment("1", n, t5=8, values={"T5": 975.0 if n == 20 else 900.5}) for n in range(40)
    ]
    flights[5].values, flights[5].excluded = {"T5": 1e40}, {"T5": "out_of_bounds"}
    divergences = [
        Divergence(str(n), ENGINE_TYPE, "1", n, "G-TEST", ["2"], {"T5": 4.0}) for n in range(40)
    ]
    evidence = {"value": 975.0, "limit": 960.0, "unit": "K", "side": "high"}
    alert = make_alert("1", 20, kind="exceedance", subject="T5", evidence=evidence)
    page = page_loader(*flights, alerts=[alert], divergences=divergences)

    def read_last_value(title):
        chart = page.get_by_role("group", name=title)
        chart.press("End")
        return chart.locator(".u-value").nth(1)

    click_link(page, "1")
    expect(read_last_value("Divergence of T5 (EGT), K")).to_have_text("4")
    expect(read_last_value("T5 (EGT) as read, K")).to_have_text("900.5")
    page.get_by_label("Deltas in").select_option("Per cent")
    expect(read_last_value("Δ T5 (EGT), % of reference")).to_have_text("1")  # 8 K of 800 K
    click_link(page, "Warning T5 exceedance")
    chart = page.get_by_role("group", name="as read")
    assert len(set(find_pixel_columns(chart, URGENT_COLOR))) > 200  # the limit spans the chart


def test_the_fleet_wide_views_show_alerts_margins_and_planning(page_loader):
    def generate_washed_engine(engine_id, last_cycle):
        for flight in generate_flights(engine_id, engine_id, cycles=range(1, last_cycle + 1)):
            washes = [make_event(engine_id, "wash", flight.cycle - 1)]
            yield msgspec.structs.replace(
                flight,
                egt_trend=MarginTrend(60 - flight.cycle * last_cycle / 3200, None, None, 6.0),
                events=washes if flight.cycle in (101, 201) else None,
            )

    page = page_loader(
        *generate_washed_engine("clean", 210),
        *generate_washed_engine("dirty", 320),
        alerts=[make_alert("clean", 5, state="acknowledged"), make_alert("dirty", 5)],
    )
    click_link(page, "Alerts 1")
    expect(locate_engine_links(page)).to_have_text(["dirty", "clean"])
    page.get_by_label("Show").select_option("Acknowledged")
    expect(locate_engine_links(page)).to_have_text(["clean"])

    click_link(page, "Margins")
    expect(page.get_by_text("Lowest:")).to_contain_text("dirty 28.0 Kclean 46.2 K")
    chart = page.get_by_role("group", name="Smoothed EGT margin, K")
    assert min(count_pixels(chart, color) for color in ([0, 114, 178], [230, 159, 0])) > 300

    click_link(page, "Planning")
    expect(page.locator("dl")).to_contain_text("the usual one gave back 6.0 K")
    expect(page.get_by_role("row", name="Wash due")).to_contain_text("dirty")
    dirty, clean = download_csv(page, "Export engines")
    assert (dirty["wash_due"], clean["wash_due"], dirty["cycles_per_day"]) == ("true", "false", "3")
    assert dirty["removal_date"] == "2026-05-14"  # 80 cycles, at 3 a day, after 17 April
    removals = {row["month"]: row for row in download_csv(page, "Export removals")}
    assert (removals["2026-05"]["expected"], removals["2026-06"]["expected"]) == ("1", "1")
