---
- name: Greet whoever logs in
  hosts: web
  become: true
  gather_facts: false
  tasks:
    - name: Write the message of the day
      ansible.builtin.copy:
        dest: /etc/motd
        content: "This is {{ guestform_name }}, one of {{ groups.web | length }}.\n"
        mode: "0644"
