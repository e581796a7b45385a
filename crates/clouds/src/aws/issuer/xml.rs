//! The little XML that S3 reads and writes.

use aws_smithy_xml::decode::{Document, try_data};
use aws_smithy_xml::encode::{ScopeWriter, XmlWriter};

const NAMESPACE: &str = "http://s3.amazonaws.com/doc/2006-03-01/";

/// The text of each element of this name, at any depth.
pub fn texts(xml: &str, name: &str) -> Vec<String> {
    let (mut document, mut found) = (Document::new(xml), Vec::new());
    while let Some(element) = document.next_start_element() {
        if element.local() == name {
            found.extend(try_data(&mut document.scoped_to(element)).map(String::from));
        }
    }
    found
}

pub fn document(root: &str, fill: impl FnOnce(&mut ScopeWriter<'_, '_>)) -> String {
    let mut xml = String::new();
    fill(&mut XmlWriter::new(&mut xml).start_el(root).write_ns(NAMESPACE, None).finish());
    xml
}

pub fn leaf(parent: &mut ScopeWriter<'_, '_>, name: &str, text: &str) {
    parent.start_el(name).finish().data(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_an_empty_element_keeps_its_place() {
        let values = ["a & b", "", "</Value><Value>\"c\""];
        let xml = document("Tags", |tags| values.iter().for_each(|value| leaf(tags, "Value", value)));
        assert_eq!(texts(&xml, "Value"), values);
        assert_eq!(texts("<a><b/><c><b>&#65;</b></c></a>", "b"), ["", "A"]);
    }

    #[test]
    fn what_is_no_xml_has_no_elements() {
        for body in ["", "Bad Gateway", "{\"Code\": 1}", "<html><p>Code<br></html", "</a></b><Code"] {
            assert_eq!(texts(body, "Code"), [""; 0], "{body}");
        }
    }
}
