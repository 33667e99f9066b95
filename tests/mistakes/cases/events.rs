use evenfold::Event;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
enum SkipsAVariant {
    #[serde(rename = "gone", skip_deserializing)]
    Retired,
    Opened,
}

#[derive(Event)]
enum ReusesAName {
    Opened,
    #[event(was = "Opened")]
    Reopened,
}

#[derive(Event)]
#[event(revision = 0)]
struct StartsAtZero;

#[derive(Event)]
#[event(name = "01234567890123456789012345678901234567890123456789012345678901234")]
struct LongName;

#[derive(Event)]
#[event(tag = "")]
struct EmptyTag;

#[derive(Event)]
#[event(revision = 2)]
enum RevisesTheWholeEnum {
    Opened,
}

#[derive(Event)]
#[event(codec = "json")]
struct QuotesTheCodec;

#[derive(Event)]
enum Misspells {
    #[event(tags = "money")]
    Paid,
}

macro_rules! tagged {
    ($($tag:literal)*) => {
        #[derive(Event)]
        #[event($(tag = $tag),*)]
        struct TooManyTags;
    };
}

tagged! {
    "1" "2" "3" "4" "5" "6" "7" "8" "9" "10" "11" "12" "13" "14" "15" "16" "17"
    "18" "19" "20" "21" "22" "23" "24" "25" "26" "27" "28" "29" "30" "31" "32" "33" "34"
    "35" "36" "37" "38" "39" "40" "41" "42" "43" "44" "45" "46" "47" "48" "49" "50" "51"
    "52" "53" "54" "55" "56" "57" "58" "59" "60" "61" "62" "63" "64" "65"
}

fn main() {}
