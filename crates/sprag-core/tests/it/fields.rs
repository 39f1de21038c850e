//! Declared types, and the values that they take.

use crate::flow::{check, mentions, outcome, table};

#[test]
fn inputs_are_held_to_their_types() {
    let cases = r##"
        {a: "string?", b: {type: integer, default: 3}} <- {} ==> {"v":{"b":3}}
        {a: "string?", b: number} <- {"b": 2.0, "a": null} ==> {"v":{"b":2.0,"a":null}}
        {a: [{b: integer}]} <- {"a": [{"b": "1"}]} ==> invalid_input & `a.0.b` must be an integer
        {a: "[string]?", b: "[integer]"} <- {"b": [1]} ==> {"v":{"b":[1]}}
        {count: integer} <- {"count": 1, "cuont": 2} ==> not declared & did you mean `count`?
        {count: integer} <- {} ==> `count` is missing
        {type: string} <- {"type": "x"} ==> {"v":{"type":"x"}}
        {a: {enum: [x, y]}} <- {"a": "z"} ==> must be one of
        {a: {type: any, default: 1}, b: {type: list, items: string, default: []}} <- {} ==> {"v":{"a":1,"b":[]}}
        {a: {type: list, items: string}} <- {"a": [1]} ==> invalid_input
        {a: bytes} <- {"a": {"$bytes": "aGk=", "mime": "a/b"}} ==> {"a":{"$bytes":"aGk=","mime":"a/b"}}
        {a: object} <- {"a": {"$bytes": 1, "$$x": 2}} ==> {"a":{"$bytes":1,"$$x":2}}
        {a: {type: string, minLenght: 1}} <- {} ==> flow.yaml:1: & did you mean `minLength`?
        {a: {type: int}} <- {} ==> flow.yaml:1: & did you mean `integer`?
        {a: {type: "string?"}} <- {} ==> flow.yaml:1: & no type `string?`
        {a: {type: integer, default: x}} <- {} ==> flow.yaml:1: & default
        {a: {$ref: "other.json"}} <- {} ==> flow.yaml:1: & no valid JSON Schema
        {a: {anyOf: [{$ref: "#"}, string]}} <- {"a": "x"} ==> {"v":{"a":"x"}}
    "##;
    let say = |case: &str| {
        let (fields, inputs) = case.split_once(" <- ").unwrap();
        outcome(check(&format!("inputs: {fields}\noutputs: {{v: '{{{{ inputs }}}}'}}")), inputs)
    };
    table(cases, say, mentions);
}
