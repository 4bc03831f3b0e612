//! `dualgp forecast`, and the clocks and calendars of a fit.

use std::f64::consts::TAU;

use jiff::ToSpan;
use jiff::civil::date;

use super::*;
use crate::oracle::{assert_near, generator, normals};

fn texts(table: &str, at: usize) -> Vec<&str> {
    table.lines().skip(1).map(|line| line.split(',').nth(at).unwrap()).collect()
}

fn stderr(desk: &Desk, line: &str) -> String {
    let output = desk.run(line);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// A rising level with a yearly season.
fn sales(month: usize) -> f64 {
    (100.0 + month as f64) * (1.0 + 0.2 * (TAU * month as f64 / 12.0).sin())
}

fn monthly(months: usize, seed: u64) -> Vec<String> {
    let noise = normals(&mut generator(seed), months);
    (0..months).map(|i| format!("{}-{:02},{}\n", 2010 + i / 12, 1 + i % 12, sales(i) + 3.0 * noise[i])).collect()
}

/// Hours in Berlin from 17 March 2024, at 20 from 08:00 to 16:00 and else at 10.
fn berlin(days: i64, format: &str) -> String {
    let start = date(2024, 3, 17).in_tz("Europe/Berlin").unwrap();
    let row = |hour: i64| {
        let at = start.checked_add(hour.hours()).unwrap();
        let y = if (8..16).contains(&at.hour()) { 20.0 } else { 10.0 } + 0.01 * (hour * hour % 7) as f64;
        format!("{},{y}\n", at.strftime(format))
    };
    format!("t,y\n{}", String::from_iter((0..24 * days).map(row)))
}

/// The days of 2021, with 30 more on the first of each month.
fn paydays() -> String {
    let noise = normals(&mut generator(0), 365);
    let days = date(2021, 1, 1).series(1.day()).zip(noise);
    format!(
        "t,y\n{}",
        String::from_iter(
            days.map(|(day, noise)| format!("{day},{}\n", 100.0 + noise + 30.0 * f64::from(day.day() == 1)))
        )
    )
}

#[test]
fn many_series_are_forecast_with_honest_intervals_and_a_bad_one_stops_nothing() {
    let mut table = String::from("store,month,units\n");
    for store in 0..40 {
        // In reverse, and with gaps.
        let rows = monthly(72, store).into_iter().enumerate().rev().filter(|(i, _)| i % 17 != 5);
        table.extend(rows.map(|(_, row)| format!("s{store},{row}")));
    }
    table += "typo,2010-01,5\ntypo,2010-02,five\n=new,2015-12,7\n";
    let desk = Desk::new();
    let line = "forecast a.csv --time month --target units --series store --horizon 1y";
    let found = desk.write("a.csv", table).ok(line);
    assert!(found.starts_with("store,month,mean,observed_std,q_0.025,q_0.5,q_0.975\ns0,2016-01,"), "{found}");
    assert_eq!((found.lines().count(), texts(&found, 0)[41 * 12 - 1]), (1 + 41 * 12, "'=new"));
    let [mean, low, high] = ["mean", "q_0.025", "q_0.975"].map(|name| column(&found, name));
    let noise = normals(&mut generator(99), 480);
    let error = (0..480).map(|i| (mean[i] - sales(72 + i % 12)).abs()).sum::<f64>() / 480.0;
    let covered = (0..480).filter(|&i| (low[i]..=high[i]).contains(&(sales(72 + i % 12) + 3.0 * noise[i]))).count();
    let width = (0..480).map(|i| high[i] - low[i]).sum::<f64>() / 480.0;
    assert!(error < 3.0 && covered > 440 && width < 35.0, "{error} {covered} {width}");
    let said = stderr(&desk, line);
    assert!(said.contains("'typo' has no forecast") && said.contains("'five'") && said.contains("1 of 42"), "{said}");
    desk.fails("forecast a.csv --time month --target units --horizon 3", 2, &["'five'"]);
    desk.write("b.csv", "t,y\n1,1\n1,2\n2,3\n2,4\n").fails(
        "forecast b.csv --time t --target y --horizon 3",
        2,
        &["repeat a time", "--series"],
    );
}

#[test]
fn future_times_follow_the_calendar_and_are_written_as_the_past_ones() {
    let desk = Desk::new();
    for (past, horizon, future) in [
        ("1998 Q2|1998 Q3|1998 Q4", "2", "1999 Q1|1999 Q2"),
        ("2023-10-31|2023-11-30|2023-12-31", "3mo", "2024-01-31|2024-02-29|2024-03-31"),
        ("2023-10-15|2023-12-15|2024-01-15", "1", "2024-02-15"),
        ("1958-11-01|1958-12-01|1959-01-01", "2", "1959-02-01|1959-03-01"),
        ("2021 Oct|2021 Nov|2021 Dec", "1", "2022 Jan"),
        ("202110|202111|202112", "1", "202201"),
        ("2019|2020|2021", "2", "2022|2023"),
        ("0.1|0.2|0.3", "1", "0.4"),
        ("2024-01-01|2024-01-29|2024-02-26", "8w", "2024-03-25|2024-04-22"),
        ("2024-01-01 23:00|2024-01-01 23:20|2024-01-01 23:40", "40m", "2024-01-02 00:00:00|2024-01-02 00:20:00"),
        ("2024-01-01 10:00 UTC|2024-01-01 11:00 UTC", "1", "2024-01-01T12:00:00Z"),
        ("2024-01-01 10:00 +0100|2024-01-01 11:00 +0100", "1", "2024-01-01T12:00:00+01:00"),
    ] {
        desk.write(
            "a.csv",
            format!("t,y\n{}", String::from_iter(past.split('|').zip(3..).map(|(t, y)| format!("{t},{y}\n")))),
        );
        let found = desk.ok(&format!("forecast a.csv --time t --target y --horizon {horizon}"));
        assert_eq!(texts(&found, 0).join("|"), future);
    }
    let days = date(2024, 1, 1).series(1.day()).take(33).filter(|day| day.weekday().to_monday_zero_offset() < 5);
    desk.write("a.csv", format!("t,y\n{}", String::from_iter(days.map(|day| format!("{day},{}\n", day.day())))));
    assert_eq!(texts(&desk.ok("forecast a.csv --time t --target y --horizon 2"), 0), ["2024-02-05", "2024-02-06"]);
    for (horizon, cause) in
        [("0", "horizon '0'"), ("-3", "horizon '-3'"), ("soon", "6mo"), ("1h", "shorter than its step")]
    {
        desk.fails(&format!("forecast a.csv --time t --target y --horizon {horizon}"), 2, &[cause]);
    }
}

#[test]
fn zeros_negative_values_constants_and_any_unit_are_forecast() {
    let desk = Desk::new();
    let forecast = |value: &dyn Fn(usize) -> f64| {
        desk.write("a.csv", format!("t,y\n{}", String::from_iter((0..84).map(|i| format!("{i},{:e}\n", value(i))))));
        let found = desk.ok("forecast a.csv --time t --target y --horizon 7");
        ["mean", "q_0.025", "q_0.975"].map(|name| column(&found, name))
    };
    let wave = |i: usize| 5.0 * (TAU * i as f64 / 7.0).cos() + 0.1 * (i * i % 11) as f64;
    let [mean, low, high] = forecast(&wave);
    assert!((0..7).all(|i| (mean[i] - wave(84 + i)).abs() < 1.0 && low[i] < mean[i] && mean[i] < high[i]), "{mean:?}");
    for unit in [1e-30, 1e30] {
        assert_near(forecast(&|i| unit * wave(i))[0][3] / unit, mean[3], 1e-4, "another unit");
    }
    let [mean, low, _] = forecast(&|i| if i * i % 13 == 3 { 4.0 } else { 0.0 });
    assert!(low.iter().all(|&low| low >= 0.0) && (0.2..1.5).contains(&(mean.iter().sum::<f64>() / 7.0)), "{mean:?}");
    for level in [0.0, 12.0, -3.0] {
        assert_near(forecast(&|_| level)[0][6], level, 1e-3, "a constant");
    }
}

#[test]
fn a_wild_value_is_left_out_aloud_and_a_new_level_is_followed() {
    let desk = Desk::new();
    let line = "forecast a.csv --time t --target y --horizon 3";
    let with = |changes: &[(usize, f64)]| {
        let mut rows = monthly(72, 3);
        changes.iter().for_each(|&(row, factor)| rows[row] = format!("{},{}\n", &rows[row][..7], factor * sales(row)));
        desk.write("a.csv", format!("t,y\n{}", rows.concat()));
        (column(&desk.ok(line), "mean")[0], stderr(&desk, line))
    };
    assert!(!with(&[]).1.contains("warning"));
    for (changes, time) in
        [(&[(71, 0.0)][..], "2015-12"), (&[(30, 100.0)], "2012-07"), (&[(20, -9.0), (60, 10.0)], "2015-01")]
    {
        let (mean, said) = with(changes);
        assert!((mean - sales(72)).abs() < 6.0 && said.contains("wild value") && said.contains(time), "{mean} {said}");
    }
    let (mean, said) = with(&[(68, 2.0), (69, 2.0), (70, 2.0), (71, 2.0)]);
    assert!(mean > 1.6 * sales(72) && !said.contains("wild"), "{mean} {said}");
    assert!(with(&[(69, 0.0), (70, 0.0), (71, 0.0)]).1.contains("ends in 3 zeros"));
}

#[test]
fn odd_calendars_are_followed_or_named() {
    let desk = Desk::new();
    let line = "forecast a.csv --time t --target y --horizon 2";
    let write = |times: Vec<String>| {
        desk.write(
            "a.csv",
            format!(
                "t,y\n{}",
                String::from_iter(times.iter().zip(0..).map(|(t, i)| format!("{t},{}\n", 9 + i * i % 7)))
            ),
        )
    };
    let is_weekday = |day: &jiff::civil::Date| day.weekday().to_monday_zero_offset() < 5;
    let months = || date(2019, 1, 1).series(1.month()).take(24);
    write(months().map(|month| month.last_of_month().series(-1.day()).find(is_weekday).unwrap().to_string()).collect());
    assert_eq!(texts(&desk.ok(line), 0), ["2021-01-29", "2021-02-26"]);
    let days = date(2024, 1, 1).series(1.day()).take(82).filter(|day| is_weekday(day) || *day == date(2024, 2, 3));
    write(days.map(|day| day.to_string()).collect());
    assert_eq!(texts(&desk.ok(line), 0), ["2024-03-25", "2024-03-26"]);
    write(months().flat_map(|month| [month.to_string(), (month + 14.days()).to_string()]).collect());
    assert!(stderr(&desk, line).contains("uneven times"));
    write(months().map(|month| month.to_string().replace("2019-05", "2091-05")).collect());
    assert!(stderr(&desk, line).contains("to 2091-05-01"));
    write(
        date(2024, 3, 20)
            .series(1.day())
            .take(20)
            .map(|day| day.in_tz("Europe/Berlin").unwrap().timestamp().to_string())
            .collect(),
    );
    assert!(stderr(&desk, line).contains("changes its offset"));
    write((202_240..=202_252).chain(202_301..=202_320).map(|week| week.to_string()).collect()).fails(
        line,
        2,
        &["a week or a month", "ISO"],
    );
    write((0..16).map(|quarter| (1990.0 + 0.25 * f64::from(quarter)).to_string()).collect());
    assert_eq!(texts(&desk.ok(&line.replace("horizon 2", "horizon 6mo")), 0), ["1994", "1994.25"]);
}

#[test]
fn a_known_future_input_counts_and_must_be_given() {
    let noise = normals(&mut generator(1), 130);
    let row = |(i, day): (usize, jiff::civil::Date)| {
        let is_holiday = i * i % 23 == 3 || i == 122;
        let y = if i < 120 { (100.0 - 40.0 * f64::from(is_holiday) + noise[i]).to_string() } else { String::new() };
        format!("{day},{y},{is_holiday}\n")
    };
    let desk = Desk::new();
    desk.write(
        "a.csv",
        format!("t,y,holiday\n{}", String::from_iter(date(2024, 1, 1).series(1.day()).take(124).enumerate().map(row))),
    );
    let line = "forecast a.csv --time t --target y --features holiday";
    let mean = column(&desk.ok(&format!("{line} --horizon 4 --plot f.svg")), "mean");
    assert!((mean[1] - 100.0).abs() < 1.5 && (mean[2] - 60.0).abs() < 1.5, "{mean:?}");
    let svg = String::from_utf8(desk.read("f.svg")).unwrap();
    assert!(svg.contains("the season of the week") && svg.contains("the features"));
    let typed = String::from_utf8(desk.read("a.csv")).unwrap().replace(",,true", ",,50");
    assert!(
        stderr(desk.write("b.csv", typed), "forecast b.csv --time t --target y --features holiday --horizon 4")
            .contains("'holiday' at 50")
    );
    desk.fails(&format!("{line} --horizon 5"), 2, &["unknown at 2024-05-04", "empty target"]);
}

#[test]
fn a_backtest_scores_what_forecasts_from_cut_tables_give() {
    let (desk, rows) = (Desk::new(), monthly(60, 7));
    let line = "forecast a.csv --time t --target y --horizon 6";
    let values = column(&format!("t,y\n{}", rows.concat()), "y");
    let (mut error, mut of_naive) = (0.0, 0.0);
    for cut in [48, 54] {
        let mean = column(&desk.write("a.csv", format!("t,y\n{}", rows[..cut].concat())).ok(line), "mean");
        error += (0..6).map(|k| (mean[k] - values[cut + k]).abs() / 12.0).sum::<f64>();
        of_naive += (cut..cut + 6).map(|i| (values[i] - values[i - 12]).abs() / 12.0).sum::<f64>();
    }
    let scores = desk.write("a.csv", format!("t,y\n{}", rows.concat())).ok(&format!("{line} --backtest 2"));
    assert_eq!((column(&scores, "origins"), column(&scores, "rows")), (vec![2.0], vec![12.0]));
    assert_near(column(&scores, "mae")[0], error, 1e-9, "its own");
    assert_near(column(&scores, "naive_mae")[0], of_naive, 1e-9, "the naive one");
    assert!(stderr(&desk, &format!("{line} --backtest 20")).contains("too short for 20 origins"));
    desk.ok("fit a.csv --target y --kernel auto --samples 0 -o m");
    assert!(stderr(&desk, "validate m").contains("forecast --backtest"));
    // The search keeps the rise, and admits that the level may stray.
    let far = desk.write("q.csv", "t\n2015-01\n2017-01\n").ok("predict m q.csv --exact-std");
    assert_near(column(&far, "mean")[1], sales(84), 8.0, "two years on");
}

#[test]
fn seasons_follow_a_local_clock_through_its_change() {
    let desk = Desk::new();
    desk.write("q.csv", "t\n2024-04-02 08:00+02:00\n2024-04-02 08:00\n2024-04-02 06:00 UTC\n2024-04-02 08:00 +0200\n");
    for format in ["%F %H:%M%:z", "%F %H:%M"] {
        desk.write("a.csv", berlin(14, format));
        desk.ok("fit a.csv --target y --kernel periodic(period=1d) --time-zone Europe/Berlin --samples 0 -o m");
        column(&desk.ok("predict m q.csv"), "mean").iter().for_each(|&mean| assert_near(mean, 20.0, 0.1, format));
        let found = desk.ok("forecast a.csv --time t --target y --horizon 3d --time-zone Europe/Berlin");
        let at = texts(&found, 0)
            .iter()
            .position(|time| time.starts_with("2024-04-02") && time[11..].starts_with("08"))
            .unwrap();
        let mean = column(&found, "mean");
        assert!((mean[at - 1] - 10.0).abs() < 0.3 && (mean[at] - 20.0).abs() < 0.3, "{mean:?}");
    }
    desk.write("a.csv", berlin(16, "%F %H:%M%:z"));
    assert!(
        stderr(&desk, "fit a.csv --target y --kernel periodic(period=1d) --samples 0 -o m").contains("--time-zone")
    );
    assert!(stderr(&desk, "predict m q.csv").contains("no offset are taken as UTC"));
    assert!(stderr(&desk, "forecast a.csv --time t --target y --horizon 1").contains("--time-zone"));
    desk.fails("fit a.csv --target y --time-zone Berlin -o m", 2, &["no time zone 'Berlin'", "IANA"]);
}

#[test]
fn the_first_of_the_month_is_found_in_months_of_any_length() {
    let desk = Desk::new();
    desk.write("a.csv", paydays()).write("q.csv", "t\n2022-03-01\n2022-03-02\n");
    let report = desk.json("fit a.csv --target y --kernel periodic(t,period=1mo) --samples 0 -o m");
    assert!(report["kernel"].as_str().unwrap().contains("period=1mo"), "{report}");
    let fitted = column(&desk.ok("predict m q.csv"), "mean");
    let forecast = column(&desk.ok("forecast a.csv --time t --target y --horizon 61"), "mean");
    for mean in [&fitted[..], &forecast[59..]] {
        assert!((mean[0] - 130.0).abs() < 2.0 && (mean[1] - 100.0).abs() < 2.0, "{mean:?}");
    }
}
