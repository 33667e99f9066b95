//! A mouse and a screen, through Chromium's own protocol.

use serde_json::{Value, json};

use super::Browser;

fn devtools(browser: &Browser, command: &str, parameters: Value) {
    browser.call("goog/cdp/execute", json!({"cmd": command, "params": parameters}));
}

/// Clicks twice in one place, and calls `between` so that the page can change under the pointer.
pub fn double_click(browser: &Browser, selector: &str, between: impl FnOnce()) {
    let place = browser.run(&format!(
        "const node = document.querySelector({selector:?});
        node.scrollIntoView({{block: 'center'}});
        const {{x, y, width, height}} = node.getBoundingClientRect();
        return [x + width / 2, y + height / 2]"
    ));
    let click = |count: u8| {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({
                "type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": count,
            });
            devtools(browser, "Input.dispatchMouseEvent", event);
        }
    };
    click(1);
    between();
    click(2);
}

/// Gives the tab a screen that is this many pixels wide.
pub fn set_width(browser: &Browser, width: u32) {
    let screen = json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    devtools(browser, "Emulation.setDeviceMetricsOverride", screen);
    browser.until_true(&format!("innerWidth === {width}"));
}
