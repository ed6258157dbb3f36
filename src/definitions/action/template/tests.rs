//! Templates against awkward values.

use serde_json::{Value, json};

use super::{Format, check, fill, read_secret};

const AWKWARD: &str = "\", \"x\": \"\\\r\n\0{{ 7*7 }}{% raw %}:(x) $1 <b>&amp;' é&y=1\\";

fn filled(template: &str, format: Format, args: &str) -> String {
    check("body", template, format).unwrap();
    let args: Value = serde_json::from_str(args).unwrap();
    fill(template, format, json!({"data": {"args": args}}), "id", read_secret).unwrap()
}

#[test]
fn json_keeps_its_shape_inside_and_outside_strings() {
    let template = r#"{"in": "a \"{{ args[0] }}\\", "out": {{ args[0] }}, "same": {{ args[0] | tojson }},
        "all": {{ args }}, "text": "{{ args[1] }}{{ args[2] }}{{ args[9].no }}", "none": {{ args[9].no }},
        "each": [{% for arg in args %}{{ arg }}{% if not loop.last %},{% endif %}{% endfor %}]}"#;
    let args = json!([AWKWARD, {"k\"": [true, AWKWARD]}, null]);
    let body: Value =
        serde_json::from_str(&filled(template, Format::Json, &args.to_string())).unwrap();
    let expected = json!({"in": format!("a \"{AWKWARD}\\"), "out": AWKWARD, "same": AWKWARD, "all": args,
        "text": args[1].to_string(), "none": null, "each": args});
    assert_eq!(body, expected);
}

#[test]
fn other_formats_escape_for_themselves() {
    let args = json!([AWKWARD]).to_string();
    let form = filled("a={{ args[0] }}&b=2", Format::Form, &args);
    let pairs = Vec::from_iter(url::form_urlencoded::parse(form.as_bytes()));
    assert_eq!(pairs, [("a".into(), AWKWARD.into()), ("b".into(), "2".into())]);
    assert_eq!(filled("{{ args[0] }}", Format::Text, &args), AWKWARD);
    let args = r#"["<a href='x'>\"&\u0001"]"#;
    assert_eq!(
        filled("<p>{{ args[0] }}", Format::Markup, args),
        "<p>&lt;a href=&#39;x&#39;&gt;&#34;&amp;\u{fffd}"
    );
}

#[test]
fn numbers_keep_every_digit_and_still_compare() {
    let args = "[19.90,9007199254740993,0.10000000000000000000001,0.10000000000000000000002,123456789012345678901234567890123456789012]";
    assert_eq!(filled("{{ args }}", Format::Json, args), args);
    assert_eq!(
        filled("{{ args[0] > 19 }} {{ args[0] | round(0) }} {{ args[0] }}", Format::Text, args),
        "true 20.0 19.90"
    );
}

#[test]
fn a_bad_template_is_refused_with_its_reason() {
    for (template, reason) in [
        ("\n{{ args[0] ", "line 2: syntax error"),
        ("{{ arg }}", "no value called arg"),
        ("{{ env('HOME') }}", "must start with WATCHWORD_SECRET_"),
        ("{{ args | safe }}", "unknown filter"),
        ("[{% for e in events %}{{ e | shout }}{% endfor %}]", "shout"),
        ("{\"a\": {{ events[0].new.n * 2 }}, oops", "not JSON"),
        ("[{% if events[0].new.n * 2 > 1 %}1{% endif %}, oops", "not JSON"),
        ("{{ (events[0].new.n * 2) | shout }}", "unknown filter shout"),
        ("\"a | b{% if false %}{{ rule |\n shout }}{% endif %} | c\"", "unknown filter shout"),
        ("{\"a\": {{ rule }},}", "not JSON"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ] {
        let error = check("body", template, Format::Json).unwrap_err();
        assert!(error.starts_with("body: ") && error.contains(reason), "{error}");
    }
    assert_eq!(
        check("body", "{{ events[0].new.total * 2 + args[3] | round(1) }}", Format::Json),
        Ok(())
    );
}

#[test]
fn what_only_looks_wrong_is_accepted() {
    for template in [
        r#""a | b {{ 'c | d' | upper }}{# | e #}{% raw %}{{ f | g }}{% endraw %}""#,
        r#"{ {{ events[0].new.name[:3] }}: {{ events[0].new.n * 2 }} }"#,
        r#"[-{{ events[0].new.n * 2 }}]"#,
        r#"[{{ events[0].new.n * 2 }}, {{ {"a": {"b": "}}"}} }}]"#,
    ] {
        assert_eq!(check("body", template, Format::Json), Ok(()), "{template}");
    }
}

#[test]
fn string_and_join_keep_digits_and_leave_null_empty() {
    let args = "[12345678901234567890123,19.90,null,true]";
    for template in [
        "{{ args | join(';') }}",
        "{{ args | join(d=';') }}",
        "{{ args | map('string') | join(';') }}",
        "{{ args | batch(1) | join(';', attribute='0') }}",
    ] {
        assert_eq!(filled(template, Format::Text, args), "12345678901234567890123;19.90;;true");
    }
    assert_eq!(filled("{{ args[1] ~ args[2] }}", Format::Text, args), "19.9None");
    let captured = "{% set x %}{{ args[0] }}{% endset %}{{ x }}";
    assert_eq!(filled(captured, Format::Markup, r#"["<"]"#), "&amp;lt;");
}
