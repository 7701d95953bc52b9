//! A loopback relay in front of a server, which a test cuts to make an outage.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

#[derive(Default)]
struct State {
    is_cut: bool,
    turned_away: usize,
    clients: Vec<TcpStream>,
}

pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let rest = url.strip_prefix("http://").expect("a plain HTTP server");
        let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{path}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let (shared, address) = (state.clone(), address.to_owned());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock();
                if state.is_cut {
                    state.turned_away += 1;
                    continue;
                }
                let server = TcpStream::connect(&address).unwrap();
                forward(&client, &server);
                forward(&server, &client);
                state.clients.push(client);
            }
        });
        Self { url, state }
    }

    /// Lets a request that was read be answered: a real server counts a repeated one twice at first.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.is_cut = true;
        for client in state.clients.drain(..) {
            let _ = client.shutdown(Shutdown::Read);
        }
    }

    pub fn turned_away(&self) -> usize {
        self.state.lock().turned_away
    }

    pub fn mend(&self) {
        self.state.lock().is_cut = false;
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
