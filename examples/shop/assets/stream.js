// Follows a stream of the shop's, through outages. It is a WebSocket because a browser has only six
// HTTP/1 connections to a host, for all its tabs together, and an EventSource would keep one of them.

// The shop sends something at least every three seconds. A hung one closes no socket, so only its
// silence tells.
const [PAUSE, SILENCE] = [1000, 6000];

// Calls `show` with each message, and gives a function that stops it.
export function follow(path, show) {
  const url = new URL(path, location);
  url.protocol = url.protocol.replace("http", "ws");
  let socket, timer;

  function after(delay, action) {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  }

  function connect() {
    after(SILENCE, reconnect);
    socket = new WebSocket(url);
    socket.onclose = reconnect;
    socket.onmessage = ({ data }) => {
      after(SILENCE, reconnect);
      show(JSON.parse(data));
    };
  }

  function reconnect() {
    stop();
    after(PAUSE, connect);
    show({ error: "disconnected", message: "the shop is not answering" });
  }

  function stop() {
    clearTimeout(timer);
    socket.onclose = socket.onmessage = null;
    socket.close();
  }

  connect();
  return stop;
}
