//! What templates give, and where they fail.

use sprag_core::Value;

use crate::flow::{check, check_files, mentions, outcome, table};

const DATA: &str = r#"{"d": {"n": 3, "s": "a b", "nil": null, "list": [3, 1, 2], "empty": [], "braces": "{{ 7 * 7 }}",
    "o": {"z": 1, "items": 2, "$ref": true}, "max": 18446744073709551615, "min": -9223372036854775808, "two": 2.0,
    "rows": [{"k": "x", "v": 2, "ok": true}, {"k": "y", "v": 1, "ok": false, "more": 5}, {"k": "x", "v": 4, "ok": true}],
    "png": {"$bytes": "aGk=", "mime": "image/png"}}}"#;

/// What a `set` step makes of a template, in which `d` is the data above and its shape is not known.
fn render(template: &str) -> String {
    let steps = format!("[{{id: d, set: '{{{{ inputs.d }}}}'}}, {{id: v, set: {}}}]", Value::from(template));
    let said = outcome(check(&format!("inputs: {{d: any}}\nsteps: {steps}\noutputs: {{v: '{{{{ v }}}}'}}")), DATA);
    said.strip_prefix("{\"v\":").and_then(|rest| rest.strip_suffix('}')).unwrap_or(&said).to_owned()
}

fn expression(text: &str) -> String {
    render(&format!("{{{{ {text} }}}}"))
}

#[test]
fn a_lone_expression_keeps_its_type() {
    let cases = r#"
        d.nil ==> null
        [d.max, d.min, d.two, d.max - 1, d.two + 1, 4 / 2, 7 // 2, 7 % 4, 2 ** 3, -d.n] ==> [18446744073709551615,-9223372036854775808,2.0,18446744073709551614,3.0,2.0,3,3,8,-3]
        [1e21, 1e-7, 0.1, 9007199254740993] ==> [1e+21,1e-7,0.1,9007199254740993]
        [d.o, d.o.items, d.o['$ref']] ==> [{"z":1,"items":2,"$ref":true},2,true]
        {'b': d.n, 'a': {'c': (1, 2)}} ==> {"b":3,"a":{"c":[1,2]}}
        [d.png, d.png.mime, d.png | length, d.png | b64encode] ==> [{"$bytes":"aGk=","mime":"image/png"},"image/png",2,"aGk="]
        d.braces ==> "{{ 7 * 7 }}"
        [null, none, d.nil == null, d.nil is none, d.nil is not null] ==> [null,null,true,true,false]
        [d.list[-1], d.list.0, d.list[1:], d.list[::-1], d.s[:1], d.list[1:][0]] ==> [2,3,[1,2],[2,1,3],"a",1]
        [d.list + [4], [0] * 2, 'ab' * 2, 'a' + 'b'] ==> [[3,1,2,4],[0,0],"abab","ab"]
        d.n ~ true ~ d.nil ~ d.list ~ ('x' if false) ==> "3truenull[3,1,2]"
        [1 in d.list, 9 not in d.list, 'a' in d.s, 'z' in d.o, 1 < d.n <= 3, d.two == 2, '3' == d.n] ==> [true,true,true,true,true,true,false]
        [d.list == [3, 1, 2], d.o == d.o, d.list[1:] != [1, 2], d.png == d.png] ==> [true,true,false,true]
        ['a' if d.n > 5 else 'b' if d.n > 2 else 'c', d.nil or 'x', d.n and 'y', not d.empty] ==> ["b","x","y",true]
        [range(3), range(1, 8, 3), range(3, 0, -1), range(0), range(1000000) | length] ==> [[0,1,2],[1,4,7],[3,2,1],[],1000000]
        [dict(a=1), dict(d.o, z=5).z, {1: 'one'}[1]] ==> [{"a":1},5,"one"]
        "a\"b\n\t\u0001é😀" ==> "a\"b\n\t\u0001é😀"
    "#;
    table(cases, expression, str::eq);
}

#[test]
fn the_usual_filters_and_tests_work() {
    let cases = r#"
        [d.s | upper, 'A' | lower, d.s | title, d.s | capitalize, ' a ' | trim, d.s | replace(' ', 1), 5 | trim] ==> ["A B","a","A B","A b","a","a1b","5"]
        [d.s | split, 'a,b' | split(','), 'a\nb' | lines, d.s | length, d.s | reverse, d.s | wordcount] ==> [["a","b"],["a","b"],["a","b"],3,"b a",2]
        ['foo bar baz qux' | truncate(9), 'foo bar baz qux' | truncate(9, true), 'foo bar baz qux' | truncate(11), 'foo bar baz qux' | truncate(11, false, '…', 0)] ==> ["foo...","foo ba...","foo bar baz qux","foo bar…"]
        ['a\nb' | indent(2), 'aa bb cc' | wordwrap(5), 'a' | center(3), '<b>a</b>  b' | striptags, '<' | e, 1500 | filesizeformat] ==> ["a\n  b","aa bb\ncc"," a ","a b","&lt;","1.5 kB"]
        ['%s %.2f %03d %s' | format(true, 1.5, 7, d.list), '%(a)s' | format(a=none)] ==> ["true 1.50 007 [3,1,2]","null"]
        [' 7\n' | int, '1.9' | int, 2.9 | int, 'x' | int(0), 'ff' | int(base=16), '1.5' | float, 2 | float, 'false' | bool, 1 | bool, d.max | int] ==> [7,1,2,0,255,1.5,2.0,false,true,18446744073709551615]
        [-2 | abs, 2.567 | round(2), 2.1 | round(0, 'ceil'), d.two | string, d.o | string] ==> [2,2.57,3.0,"2.0","{\"z\":1,\"items\":2,\"$ref\":true}"]
        [{'a': '<'} | tojson, [1] | tojson(indent=4), '{"a":2.0}' | fromjson, d.nil | tojson] ==> ["{\"a\":\"<\"}","[\n    1\n]",{"a":2.0},"null"]
        ['a b/c' | urlencode, {'a': true} | urlencode, 'hi' | b64encode | b64decode] ==> ["a%20b%2Fc","a=true","hi"]
        [d.list | sort, d.list | sort(reverse=true), d.list | min, d.list | max, d.list | sum, d.list | first, d.list | last, d.list | reverse] ==> [[1,2,3],[3,2,1],1,3,6,3,2,[2,1,3]]
        [d.list | join('-'), [true, none] | join, d.rows | join(',', attribute='k'), d.empty | join, d.empty | sum] ==> ["3-1-2","truenull","x,y,x","",0]
        [d.list | batch(2), d.list | slice(2), d.list | zip('ab'), d.list | chain([0]), [1, 1] | unique] ==> [[[3,1],[2]],[[3,1],[2]],[[3,"a"],[1,"b"]],[3,1,2,0],[1]]
        [d.rows | map(attribute='v') | list, d.rows | map(attribute='more', default=0), d.list | map('string'), [1.26] | map('round', precision=1)] ==> [[2,1,4],[0,5,0],["3","1","2"],[1.3]]
        [d.rows | map(attribute='more') | select('defined'), d.rows | map(attribute='more') | map('default', 0)] ==> [[5],[0,5,0]]
        [d.list | select('odd'), d.list | reject('>', 1), [0, none, 1] | select, d.list | select('in', [1, 2])] ==> [[3,1],[1],[1],[1,2]]
        [d.rows | selectattr('ok') | length, d.rows | rejectattr('k', 'equalto', 'x') | length, d.rows | selectattr('more', 'defined') | length] ==> [2,1,1]
        [d.rows | sum(attribute='v'), (d.rows | max(attribute='v')).v, d.rows | sort(attribute='k,v') | map(attribute='v')] ==> [7,4,[2,4,1]]
        [d.rows | groupby('k') | map(attribute='grouper'), d.rows | groupby('k') | map(attribute='list') | map('length')] ==> [["x","y"],[2,1]]
        [d.o | keys, d.o | values, d.o | list, {'b': 1, 'a': 2} | dictsort, {'b': 2, 'a': 1} | items | sort(attribute=1)] ==> [["z","items","$ref"],[1,2,true],["z","items","$ref"],[["a",2],["b",1]],[["a",1],["b",2]]]
        [d.x.y[3] | default(1), d.nil | default(1), d.nil | default(1, true), '' | d('x', boolean=true), d.x | default(d.y) | default(2), d.empty | first | default(0), d.x | default(none)] ==> [1,null,1,"x",2,0,null]
        [d.x.y is defined, d.nil is defined, d.x is undefined, d.x is defined and d.x > 1] ==> [false,true,true,false]
        [d.n is number, true is number, d.two is float, d.s is string, d.o is mapping, (d.list + d.list) is sequence, d.nil is iterable, 4 is divisibleby 2, d.s is startingwith 'a', 2 is even] ==> [true,false,true,true,true,true,false,true,true,true]
    "#;
    table(cases, expression, str::eq);
}

#[test]
fn statements_work_and_values_in_text_print_as_json() {
    let cases = r#"
        {{ true }} {{ d.nil }} {{ d.list }} {{ d.two }} {{ {'a': 'b'} }} ==> "true null [3,1,2] 2.0 {\"a\":\"b\"}"
        <{{ d.braces }}>{{ 'x' if false }} ==> "<{{ 7 * 7 }}>"
        {% for x in d.list %}{{ loop.index }}:{{ x }}{{ ',' if not loop.last }}{% endfor %} ==> "1:3,2:1,3:2"
        {% for x in d.list if x > 5 %}{{ x }}{% else %}none{% endfor %} ==> "none"
        {% for k, v in d.o | items %}{{ k }}={{ v }}{% if loop.index0 == 1 %}{% break %}{% endif %};{% endfor %} ==> "z=1;items=2"
        {% for x in d.list %}{{ loop.cycle('a', 'b') }}{{ loop.previtem | default('-') }}{% endfor %} ==> "a-b3a1"
        {% for k, rows in d.rows | groupby('k') %}{{ k }}{{ rows | length }}{% endfor %} ==> "x2y1"
        {% for x in [[1, [2]]] recursive %}{{ loop(x) if x is sequence else x }}{% endfor %} ==> "12"
        {% if d.n == 1 %}a{% elif d.n == 3 %}b{% else %}c{% endif %} ==> "b"
        {% set ns = namespace(t=0, l=[]) %}{% for x in d.list %}{% set ns.t = ns.t + x %}{% set ns.l = ns.l + [x] %}{% endfor %}{{ ns.t }}{{ ns.l }} ==> "6[3,1,2]"
        {% set a, b = 1, 2 %}{% set c | upper %}x{{ a }}{% endset %}{% with e = b %}{{ c }}{{ e }}{% endwith %} ==> "X12"
        {% macro a(x, y=2) %}{{ b(x) }}{{ y }}{% endmacro %}{% macro b(x) %}{{ x }}{{ d.n }}{% endmacro %}{{ a(1) }} ==> "132"
        {% filter upper %}a{{ d.s }}{% endfilter %} {#- note -#} {% raw %}{{ x }}{% endraw %} {"a": 1} ==> "AA B{{ x }} {\"a\": 1}"
    "#;
    table(cases, render, str::eq);
}

#[test]
fn reading_what_is_not_there_is_an_error_everywhere() {
    let cases = "
        {{ d.x }}
        a {{ d.o.keys }}
        {{ d.list[3] }}
        {{ d.nil.x }}
        {{ [d.x] | length }}
        {{ {'a': d.x} }}
        {{ d.x | length }}
        {{ d.x | upper | default(1) }}
        {{ d.x | default(d.y) }}
        {{ d.x == 1 }}
        {{ d.x is none }}
        {{ d.x or 1 }}
        {{ 1 in d.x }}
        {{ d.x[:1] }}
        {{ d.x ~ 'a' }}
        {{ d.list | join(d.x) }}
        {{ d.empty | first }}
        {{ d.empty | max }}
        {{ 1 if false }}
        {{ [1 if false] | length }}
        {{ [[]] | map('first') | length }}
        {{ d.rows | map(attribute='more') | length }}
        {{ d.rows | selectattr('more') }}
        {{ d.rows | sum(attribute='more') }}
        {{ d.rows | sort(attribute='more') }}
        {{ d.rows | groupby('more') }}
        {{ d.rows | unique(attribute='more') }}
        {{ d.rows | join(attribute='more') }}
        {% if d.x %}{% endif %}
        {% for x in d.x %}{% endfor %}
        {% for x in d.rows %}{{ x.more }}{% endfor %}
        {% set y = d.x %}
        {% macro m(a) %}{{ a }}{% endmacro %}{{ m() }}
    ";
    table(cases, render, |said, _| said.starts_with("undefined_value"));
}

#[test]
fn a_value_of_the_wrong_kind_is_an_error_and_not_a_guess() {
    let cases = "
        {{ '10' > 5 }} ==> neither more nor less & | int
        {{ d.nil < 1 }}
        {{ [1, 'a'] | sort }}
        {{ ['1', 2] | max }}
        {{ ['1'] | select('gt', 0) }}
        {{ d.nil | int }} ==> null
        {{ 'nan' | int }}
        {{ 'maybe' | bool }}
        {{ d.nil | upper }} ==> `upper` takes text
        {{ d.nil | join }}
        {{ d.nil | list }}
        {{ d.nil[:1] }}
        {% for x in d.nil %}{% endfor %} ==> null has no elements
        {{ 1 in '123' }}
        {{ 'a' + 1 }}
        {{ 1 / 0 }}
        {{ 1e308 * 10 }}
        {{ '{' | fromjson }} ==> not JSON
        {{ d.s | replace('a') }} ==> `replace`
    ";
    table(cases, render, |said, pieces| said.starts_with("template_failed") && mentions(said, pieces));
    assert!(expression("d.max + 1").contains("does not fit in 64 bits"));
}

#[test]
fn a_template_cannot_hang_or_fill_memory() {
    let cases = "
        {% for a in range(1000000) %}{% for b in range(1000000) %}{% break %}{% endfor %}{% endfor %} ==> too much work
        {% set s = 'x' * 9000000 %}{% for a in range(9999) %}{{ s in s }}{% endfor %} ==> too much work
        {{ [0] * 99999999 }} ==> too much work
        {{ [['x' * 1000000] * 100] * 100 }} ==> larger than
        {{ 'x' * 999999999999 }} ==> too
        {{ 'x' | indent(999999999999, true) }} ==> too much work
        {{ range(1000001) }} ==> 1000000 elements
        {% macro m() %}{{ m() }}{% endmacro %}{{ m() }} ==> recursion
        {% for x in [1] recursive %}{{ loop([1]) }}{% endfor %} ==> recursion
        {% set n = namespace(a=[]) %}{% for i in range(9999) %}{% set n.a = [n.a] %}{% endfor %} ==> nested more than
        {% set n = namespace(a='x' * 999999) %}{% for i in range(64) %}{% set n.a = [n.a, n.a] %}{% endfor %} ==> larger than
        {% set n = namespace(a=1) %}{% set n.a = n %}{{ n }} ==> {\\\"a\\\":{\\\"a\\\":1}}
        {{ d.list[::d.min] }} ==> [2]
    ";
    table(cases, render, mentions);
}

#[test]
fn keys_may_be_templates_and_bytes_may_be_written_out() {
    let cases = r#"
        {"{{ 'a' ~ 1 }}": 1, $b: 2} ==> {"a1":1,"$b":2}
        {"{{ 'a' }}": 1, a: 2} ==> appears twice
        [{$bytes: aGk=, mime: a/b}, {$bytes: "{{ 'aGk=' }}", mime: a/b}] ==> [{"$bytes":"aGk=","mime":"a/b"},{"$bytes"
        [no, on, 2.0, 2, ~, 0x10, 1_000, "1"] ==> ["no","on",2.0,2,null,16,"1_000","1"]
    "#;
    table(cases, |value| outcome(check(&format!("outputs: {{v: {value}}}")), "{}"), mentions);
}

#[test]
fn a_step_may_have_the_name_of_a_function() {
    let flow = "steps: [{id: range, when: false, set: 1}, {id: loop, set: 2}]\n\
                outputs: {v: '{{ [range | default(0), range(1), loop + 1] }}'}";
    assert_eq!(outcome(check(flow), "{}"), r#"{"v":[0,[0],3]}"#);
}

#[test]
fn an_included_file_is_found_beside_its_includer_and_sees_its_names() {
    let flow = r#"{steps: [{id: a, set: 1}], outputs: {v: '{% for x in [2] %}{% include "p/one.md" %}{% endfor %}'}}"#;
    let files = [("w/flow.yaml", flow), ("w/p/one.md", "{{ a }}{% include '../two.md' %}"), ("w/two.md", "{{ x }}\n")];
    assert_eq!(outcome(check_files(&files), "{}"), r#"{"v":"12\n"}"#);
    let said = outcome(check_files(&[files[0], ("w/p/one.md", "line\n {{ b }}")]), "{}");
    assert!(mentions(&said, "w/p/one.md:2:5 & unknown name `b`"), "{said}");
}

#[test]
fn values_in_a_url_are_encoded_after_its_host() {
    let cases = "
        http://h/{{ 'a/b?c' }}?q={{ 'x&y z' }} ==> http://h/a%2Fb%3Fc?q=x%26y%20z
        {{ 'http://h:1/v1' }}/{{ 'é' }} ==> http://h:1/v1/%C3%A9
        http://h/{{ 'a b' | urlencode }}/{{ 'c/d' | safe }} ==> http://h/a%20b/c/d
        http://h/a/{{ '..' }}/b ==> invalid_arguments
    ";
    table(cases, |url| outcome(check(&format!("steps: [{{id: a, http: \"{url}\"}}]")), "{}"), mentions);
}

#[test]
fn a_plain_expression_gives_what_it_gives_inside_a_list() {
    fn made_up(random: &mut fastrand::Rng, depth: u32) -> String {
        let values = "d.n|d.s|d.max|d.min|d.two|d.nil|d.list[0]|d.rows[0].ok|d.rows[1].ok|d.gone|0|3|'a b'|true|null";
        let operators = "+|-|*|==|!=|<|<=|>|>=|and|or";
        let mut one_of = |all: &'static str| random.choice(Vec::from_iter(all.split('|'))).unwrap();
        let (value, operator) = (one_of(values), one_of(operators));
        match random.u32(..8) {
            _ if depth == 0 => value.to_owned(),
            0 => value.to_owned(),
            1 => format!("(not {})", made_up(random, depth - 1)),
            _ => format!("({} {operator} {})", made_up(random, depth - 1), made_up(random, depth - 1)),
        }
    }
    let (mut random, mut values) = (fastrand::Rng::with_seed(1), 0);
    for depth in [1, 1, 2].repeat(400) {
        let text = made_up(&mut random, depth);
        let (plain, listed) = (expression(&text), expression(&format!("[{text}][0]")));
        match sprag_core::value::from_json(&listed) {
            Ok(_) => assert_eq!(plain, listed, "{text}"),
            Err(_) => assert!(sprag_core::value::from_json(&plain).is_err(), "{text}: {plain}, not {listed}"),
        }
        values += u32::from(plain == listed);
    }
    assert!(values > 400, "only {values} expressions had a value");
}
